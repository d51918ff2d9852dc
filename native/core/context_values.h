/* The values of an event's contexts. */
#pragma once
#include "context.h"
#include "thread.h"

/* The values of the contexts that only the caller can get. */
struct supplies {
    struct supplied {
        const struct context *context;
        struct value stored;
        struct value typed; /* For filters: a number stays a number, and no value is CODE_NONE. */
    } *items;
    size_t count;
    const struct context *needed;
};

/* A counter comes as CODE_COUNTER. For a context that has yet to be supplied, this sets `needed`. */
struct value context_value(
    const struct context *context, const struct thread *thread, struct supplies *supplies, bool typed);
