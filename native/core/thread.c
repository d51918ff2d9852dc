/* Keep the list of threads, and pause their counters. */
#include "thread.h"

#include <sys/prctl.h>

#include "base/memory.h"

struct thread *threads;

struct thread *thread_make(size_t binding_size)
{
    struct thread *thread = memory_allocate(sizeof *thread + binding_size);

    if (!thread)
        return NULL;
    if ((thread->next = threads))
        threads->link = &thread->next;
    thread->link = &threads;
    return threads = thread;
}

void thread_free(struct thread *thread)
{
    if ((*thread->link = thread->next))
        thread->next->link = thread->link;
    memory_free(thread);
}

void thread_read_name(struct thread *thread)
{
    /* gettid cannot fail, so it does not pass the seam. */
    thread->tid = thread->tid ?: syscall(SYS_gettid);
    SYSCALL(prctl, PR_GET_NAME, thread->procname);
}

void thread_pause(struct thread *thread)
{
    if (thread->pauses++)
        return;
    for_each_bit (slot, thread->open_channels)
        if (thread->channels[slot].counters)
            counters_pause(thread->channels[slot].counters, clock_now(&thread->clock));
}

void thread_resume(struct thread *thread)
{
    if (--thread->pauses)
        return;
    for_each_bit (slot, thread->open_channels)
        if (thread->channels[slot].counters)
            counters_resume(thread->channels[slot].counters, clock_now(&thread->clock));
}

void threads_stop(void)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        lock_take(&thread->lock);
}

void threads_continue(void)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        lock_release(&thread->lock);
}
