/* Wait for a lock. */
#include "base/lock.h"

#include <time.h>

#define SPINS 200
#define SLEEP_NS 20000

/* This sleeps and does not call sched_yield, because a real-time thread that yields never lets the holder run. */
void lock_wait(struct lock *lock)
{
    for (unsigned turn = 0; load_relaxed(lock->is_held) || !lock_try(lock); turn++)
        if (turn >= SPINS)
            SYSCALL(nanosleep, &(struct timespec){.tv_nsec = SLEEP_NS}, NULL);
}
