/* The guard, which keeps a thread from entering the core while it is already in there.
 *
 * Every use of the core lies between guard_enter and guard_leave, and none of the program's code runs in between. A
 * signal that comes in that time waits until guard_leave: see signals.c. If an event still happens inside the guard, it
 * is counted as lost.
 */
#pragma once
#include <signal.h>

#include "source.h"

#define EXPORTED __attribute__((visibility("default")))
#define MISSED_SOURCES 8

extern __thread struct guard {
    bool is_inside;
    bool holds_signals; /* We have blocked all signals, and `mask` is the mask to restore. */
    unsigned missed_count;
    uint64_t mask;
    struct missed {
        struct source *source;
        uint64_t events;
    } missed[MISSED_SOURCES];
} guard;

void guard_count_missed(void);
void guard_release_signals(void);

/* Count an event as lost because guard_enter returned false. The source must never be freed. */
void guard_miss(struct source *source);

/* Returns false if the thread is inside already. The caller must then use neither the core nor guard_leave. */
static always_inline bool guard_enter(void)
{
    if (unlikely(load_relaxed(guard.is_inside)))
        return false;
    store_relaxed(guard.is_inside, true);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return true;
}

static always_inline void guard_leave(void)
{
    if (unlikely(load_relaxed(guard.missed_count)))
        guard_count_missed();
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    store_relaxed(guard.is_inside, false);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (unlikely(load_relaxed(guard.holds_signals)))
        guard_release_signals();
}

/* Leave without calling any function. If this returns false, an event or a signal is waiting, and the caller must
 * enter again and use guard_leave. */
static always_inline bool guard_leave_quickly(void)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    store_relaxed(guard.is_inside, false);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return !(load_relaxed(guard.missed_count) | load_relaxed(guard.holds_signals));
}

/* Use this in place of tracer_thread. Returns NULL if there is no memory. */
static always_inline struct thread *guard_thread(void)
{
    return own_thread ?: tracer_add_thread();
}
