/* Write one event to each channel that takes it. */
#pragma once
#include "context_values.h"
#include "source.h"

#define ALL_CHANNELS UINT64_MAX

struct event {
    struct source *source;
    const struct value *fields; /* NULL to count the event as lost. */
    uint64_t task;              /* That the thread runs, or 0. */
    uint64_t wanted;            /* A bit for each channel that may get it. Those that are done with are cleared. */
    uint64_t newest_channel;    /* If not 0, no channel that was opened after this epoch gets it. */
    bool starts_following;      /* A switch that matters also to the spans and calls which are in no task. */
    struct supplies supplies;
    struct string payload; /* Of a class with a layout. `fields` are then only for filters. */

    uint64_t taken, epoch; /* The channels that took it, whether it was then written or lost, and when. */
};

/* No code of the caller's runs while the thread's lock is held. So the core returns when it needs something from the
 * caller, who provides it and calls again with the same event. */
enum event_outcome {
    EVENT_DONE,
    EVENT_NEEDS_CONTEXT,     /* Add the context that `supplies` names as needed. */
    EVENT_NEEDS_TASK_SWITCH, /* Write an event of kind SOURCE_TASK for `task`. */
};

/* `thread` is the caller's, or NULL if it could not be had. */
enum event_outcome event_write(struct thread *thread, struct event *event);
