/* The open blocks that count bytecodes. Only the main interpreter has any. */
#pragma once
#include <stdatomic.h>

#include "compat.h"

#define SLOTS 64
#define NO_LATER_THREAD UINT64_MAX

/* Threads are known by the ids of their states, which rise and are never used again. */
struct slot {
    _Atomic uint64_t owner; /* 0 if the slot is free. */
    _Atomic uint64_t after; /* Threads with a higher id are counted too. */
    _Atomic uint64_t own, others;
    bool is_spoiled; /* Another trace function has displaced ours. */
};

extern struct slot open_slots[SLOTS];

static inline bool slot_follows(const struct slot *slot, uint64_t thread)
{
    return slot->owner && (thread == slot->owner || thread > slot->after);
}

/* Returns NULL if none is free. Callers of these two take turns. */
struct slot *slot_take(uint64_t owner, uint64_t after);
void slot_free(struct slot *slot);

/* Add one bytecode to each slot that follows the calling thread. */
void slots_count(void);

/* While this is set, the thread's bytecodes are pmutrace's own. */
extern _Thread_local bool is_paused;
