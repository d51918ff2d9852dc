/* A trace's metadata file, which gives each kind of event an id. The tracer's lock guards it. */
#pragma once
#include "base/table.h"
#include "folder.h"
#include "tsdl.h"

#define HASHED_IDS 1021

struct metadata {
    uint64_t size;         /* 0 until the file has been published. */
    struct held_file file; /* From then on, so that a program which is out of descriptors can still declare. */
    uint64_t field_count;
    struct table ids; /* From the hash of a declaration to its id, plus one. */
    uint8_t is_taken[HASHED_IDS / 8 + 1];
    unsigned other_ids;
    const struct event_class *last_tracepoint; /* The last one that was considered for declaring. */
};

/* Who asks for an id. */
struct declarer {
    const struct folder *folder;
    const struct plan_channel *channel;
    const struct thread_counters *counters;
    uint32_t pid;
};

/* The id of an event, which is then in the file. Else a negative errno: -E2BIG if readers could take no more kinds. */
int metadata_declare(
    struct metadata *metadata, const struct declarer *declarer, const struct event_class *class, uint64_t contexts);
void metadata_forget(struct metadata *metadata);
