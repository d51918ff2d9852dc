/* The parts of CTF 1.8 metadata that only the traced process knows. The plan has the rest. */
#pragma once
#include "base/text.h"
#include "counters/thread_counters.h"
#include "event_class.h"

/* Add all that comes before the events. `counters` is NULL if there are none, or if there was no memory for them. */
void tsdl_add_header(
    struct text *text, const struct plan_channel *channel, uint32_t pid, const struct thread_counters *counters);

/* `contexts` has a bit for each context that this event has in addition to the channel's common ones. */
void tsdl_add_event(struct text *text, const struct plan_channel *channel, const struct event_class *class,
    uint64_t contexts, unsigned id);

/* These are for a caller that describes a payload itself. A field's name is written with a space before it. */
void tsdl_add_quoted(struct text *text, const char *string);
void tsdl_add_field_name(struct text *text, const char *name);
