/* A spin lock for short work. It does not use libc's locks, because a program may have put tracepoints on those. */
#pragma once
#include "base/system.h"

struct lock {
    uint32_t is_held;
};

void lock_wait(struct lock *lock);

static always_inline bool lock_try(struct lock *lock)
{
    return !__atomic_exchange_n(&lock->is_held, 1, __ATOMIC_ACQUIRE);
}

static always_inline void lock_take(struct lock *lock)
{
    if (unlikely(!lock_try(lock)))
        lock_wait(lock);
}

static always_inline void lock_release(struct lock *lock)
{
    store_release(lock->is_held, 0);
}
