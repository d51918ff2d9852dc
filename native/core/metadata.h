/* A trace's metadata file, which gives each kind of event an id. The tracer's lock guards it. */
#pragma once
#include "base/table.h"
#include "folder.h"
#include "tsdl.h"

#define HASHED_IDS 1021

struct metadata {
    uint64_t size;         /* 0 until the file has been published. */
    struct held_file file; /* It stays open, so that a program that is out of descriptors can still declare events. */
    uint64_t field_count;
    struct table ids; /* From the hash of a declaration to its id, plus one. */
    uint8_t is_taken[HASHED_IDS / 8 + 1];
    unsigned other_ids;
    const struct event_class *last_tracepoint; /* The last tracepoint that add_other_tracepoints has looked at. */
};

/* What is needed to write the file's header. */
struct declarer {
    const struct folder *folder;
    const struct plan_channel *channel;
    const struct thread_counters *counters;
    uint32_t pid;
};

/* Declare an event unless it is in the file already, and return its id. On failure this returns a negative errno, which
 * is -E2BIG if the file has reached a limit of the readers. */
int metadata_declare(
    struct metadata *metadata, const struct declarer *declarer, const struct event_class *class, uint64_t contexts);
void metadata_forget(struct metadata *metadata);
