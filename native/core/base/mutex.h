/* A lock that may be held for a long time, while thousands of threads wait. A zeroed mutex is unlocked. */
#pragma once
#include "base/system.h"

struct mutex {
    enum { MUTEX_FREE, MUTEX_HELD, MUTEX_AWAITED } state;
};

bool mutex_try(struct mutex *mutex);
void mutex_take(struct mutex *mutex);
void mutex_release(struct mutex *mutex);
