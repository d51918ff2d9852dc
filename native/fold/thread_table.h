/* Find a thread by its id. */
#pragma once
#include "fold.h"

Thread *thread_new(Fold *, int64_t tid);
/* A thread is made when it is first needed. Ids are unique within a `space`, such as a process. */
Thread *thread_of(Fold *, uint64_t space, int64_t tid);
void thread_rename(Thread *, const Value *);

static inline void thread_name(Thread *thread, const Event *event, int slot)
{
    if (slot != NO_SLOT && event->values[slot].size)
        thread_rename(thread, &event->values[slot]);
}
