/* The values of an event's contexts. */
#pragma once
#include "context.h"
#include "thread.h"

/* The values of the contexts that only the caller can get. */
struct supplies {
    struct supplied {
        const struct context *context;
        struct value stored;
        struct value typed; /* The value for filters. A number stays a number here, and a missing value is CODE_NONE. */
    } *items;
    size_t count;
    const struct context *needed;
};

/* For a counter, this returns CODE_COUNTER with its slot. If the caller has not yet supplied the context, this sets
 * `supplies->needed`. */
struct value context_value(
    const struct context *context, const struct thread *thread, struct supplies *supplies, bool typed);
