/* Sleep on a futex until the mutex is released. */
#include "base/mutex.h"

#include <linux/futex.h>

/* This does not use SYSCALL, because there is no failure to test: after any error a waiter just tries again, and a
 * wake-up on our own memory cannot fail. */
static void futex(struct mutex *mutex, int operation, int value)
{
    int errno_before = errno;

    syscall(SYS_futex, &mutex->state, operation, value, NULL);
    errno = errno_before;
}

bool mutex_try(struct mutex *mutex)
{
    __typeof__(mutex->state) found = MUTEX_FREE;

    return __atomic_compare_exchange_n(&mutex->state, &found, MUTEX_HELD, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

void mutex_take(struct mutex *mutex)
{
    if (mutex_try(mutex))
        return;
    while (__atomic_exchange_n(&mutex->state, MUTEX_AWAITED, __ATOMIC_ACQUIRE) != MUTEX_FREE)
        futex(mutex, FUTEX_WAIT_PRIVATE, MUTEX_AWAITED);
}

void mutex_release(struct mutex *mutex)
{
    if (__atomic_exchange_n(&mutex->state, MUTEX_FREE, __ATOMIC_RELEASE) == MUTEX_AWAITED)
        futex(mutex, FUTEX_WAKE_PRIVATE, 1);
}
