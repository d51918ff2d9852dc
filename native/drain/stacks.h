/* Put into an event the stack that follows it in the ring. */
#pragma once
#include "ring.h"

enum joined {
    JOIN_FAILED,   /* An exception is set. */
    JOIN_LATER,    /* The event's stack is still being captured. */
    JOIN_NO_EVENT, /* The slot holds something other than an event. */
    JOINED,
};

/* Look at the finished slot at the position `at` of a stream with stacks. This needs the GIL. If it returns JOINED,
 * `event` points to a whole record, which is valid until the next call. */
enum joined join_stack(Stream *stream, uint64_t at, struct workspace *space, const struct record **event);
