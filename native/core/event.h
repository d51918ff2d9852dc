/* Write one event to each channel that takes it. */
#pragma once
#include "context_values.h"
#include "source.h"

#define ALL_CHANNELS UINT64_MAX

struct event {
    struct source *source;
    const struct value *fields; /* NULL to count the event as lost. */
    uint64_t task;              /* The task that the thread is running, or 0. */
    /* A bit for each channel that may get the event. The core clears those that are done. */
    uint64_t wanted;
    uint64_t newest_channel; /* If this is not 0, channels that were opened after this epoch do not get the event. */
    bool starts_following;   /* This task switch also matters to spans and calls that are in no task. */
    struct supplies supplies;
    struct string payload; /* The encoded fields, if the class has a layout. `fields` is then used only by filters. */

    uint64_t taken, epoch; /* Results: the channels that accepted the event (written or lost), and the epoch. */
};

/* The caller's code must never run while the thread's lock is held. So when the core needs something from the caller,
 * it returns. The caller provides what is needed, and calls again with the same event. */
enum event_outcome {
    EVENT_DONE,
    EVENT_NEEDS_CONTEXT,     /* Add the value of `supplies.needed` to `supplies`. */
    EVENT_NEEDS_TASK_SWITCH, /* Write an event of kind SOURCE_TASK for `task`. */
};

/* `thread` is the calling thread's record. If it is NULL, for lack of memory, the event is counted as lost. */
enum event_outcome event_write(struct thread *thread, struct event *event);
