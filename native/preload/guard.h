/* Keep a thread from entering the core while it is in there already.
 *
 * Every use of the core lies between guard_enter and guard_leave, and no code of the program's runs in between. A
 * signal that comes then waits until guard_leave: see signals.c. An event that gets in all the same is counted as lost.
 */
#pragma once
#include <signal.h>

#include "source.h"

#define EXPORTED __attribute__((visibility("default")))
#define MISSED_SOURCES 8

extern __thread struct guard {
    bool is_inside;
    bool holds_signals; /* All are blocked, and `mask` is the program's own. */
    unsigned missed_count;
    uint64_t mask;
    struct missed {
        struct source *source;
        uint64_t events;
    } missed[MISSED_SOURCES];
} guard;

void guard_count_missed(void);
void guard_release_signals(void);

/* Count an event for which guard_enter has returned false. The source must never be freed. */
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

/* Use this in place of tracer_thread. NULL without memory. */
static always_inline struct thread *guard_thread(void)
{
    return own_thread ?: tracer_add_thread();
}
