/* Manage the records of the threads. */
#include "thread.h"

#include <sys/prctl.h>

#include "base/files.h"
#include "base/memory.h"

#define POLLS 4

struct thread *threads;

static struct thread *next_to_poll;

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
    if (next_to_poll == thread)
        next_to_poll = thread->next;
    if ((*thread->link = thread->next))
        thread->next->link = thread->link;
    memory_free(thread);
}

void thread_read_name(struct thread *thread)
{
    /* gettid cannot fail, so this does not use SYSCALL. */
    thread->tid = thread->tid ?: syscall(SYS_gettid);
    SYSCALL(prctl, PR_GET_NAME, thread->procname);
}

/* This does not use SYSCALL, because there is no failure to test: after any other error the record is just kept. */
static bool has_ended(const struct thread *thread, uint32_t pid)
{
    int errno_before = errno;
    bool is_gone = syscall(SYS_tgkill, pid, thread->tid, 0) && errno == ESRCH;

    errno = errno_before;
    return is_gone;
}

struct thread *threads_find_ended(uint32_t pid)
{
    for (int turn = 0; turn < POLLS && threads && threads->next; turn++) {
        struct thread *thread = next_to_poll ?: threads;

        next_to_poll = thread->next;
        if (thread->is_polled && has_ended(thread, pid))
            return thread;
    }
    return NULL;
}

void thread_pause(struct thread *thread)
{
    if (thread->pauses++)
        return;
    for_each_bit (slot, thread->open_channels)
        if (thread->channels[slot].counters)
            counters_pause(thread->channels[slot].counters, clock_now(&thread->clock));
}

/* Resume the counters, and add what they left out to the ledger. */
static void resume_counters(const struct thread_channel *own, struct clock *clock)
{
    uint32_t count = SMALLER(own->counters->slot_count, LEDGER_COUNTERS);

    /* If a store to the ledger takes a page fault, let that happen during the pause. */
    touch_for_writing(own->ledger->left_out);
    counters_resume(own->counters, clock_now(clock));
    for (uint32_t slot = 0; slot < count; slot++)
        fetch_add(own->ledger->left_out[slot], counters_take_left_out(own->counters, slot));
}

void thread_resume(struct thread *thread)
{
    if (--thread->pauses)
        return;
    for_each_bit (slot, thread->open_channels)
        if (thread->channels[slot].counters)
            resume_counters(&thread->channels[slot], &thread->clock);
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
