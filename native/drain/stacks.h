/* Put into an event the stack that follows it in the ring. */
#pragma once
#include "ring.h"

enum joined { JOIN_FAILED, JOIN_LATER, JOIN_NO_EVENT, JOINED };

/* Look at the finished slot at position `at` of a stream with stacks. If it is JOINED, `event` points to a whole
 * record, which lasts until the next call. JOIN_LATER means that its stack is still being captured. This needs the
 * GIL, and JOIN_FAILED has an exception set. */
enum joined join_stack(Stream *stream, uint64_t at, struct workspace *space, const struct record **event);
