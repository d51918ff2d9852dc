/* A table with one slot for each open block that counts bytecodes. Only the main interpreter uses it. */
#pragma once
#include <stdatomic.h>

#include "compat.h"

#define SLOTS 64
#define NO_LATER_THREAD UINT64_MAX

/* A thread is identified by the id of its PyThreadState. These ids increase, and are never used again. */
struct slot {
    _Atomic uint64_t owner; /* 0 if the slot is free. */
    _Atomic uint64_t after; /* Threads with a higher id are counted too. */
    _Atomic uint64_t own, others;
    bool is_spoiled; /* Another trace function has replaced ours, so the count is not valid. */
};

extern struct slot open_slots[SLOTS];

static inline bool slot_follows(const struct slot *slot, uint64_t thread)
{
    return slot->owner && (thread == slot->owner || thread > slot->after);
}

/* slot_take returns NULL if no slot is free. The caller must serialize the calls of these two functions. */
struct slot *slot_take(uint64_t owner, uint64_t after);
void slot_free(struct slot *slot);

/* Add one bytecode to each slot that follows the calling thread. */
void slots_count(void);

/* While this is set, the thread runs pmutrace's own code, and its bytecodes are not counted. */
extern _Thread_local bool is_paused;
