/* Keep the writer's state for each thread, from its first event until it has exited. */
#include "writer.h"

#include <sys/syscall.h>

Thread *last_thread;
void *last_thread_id;
uint32_t process_id;

static Thread *threads;
static pthread_key_t key;

/* This runs without the GIL, so the thread is freed later. Its pointer may be given out again at once. */
static void thread_exits(void *pointer)
{
    Thread *thread = pointer, *expected = thread;

    __atomic_compare_exchange_n(&last_thread, &expected, NULL, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    publish(thread->dead, true);
}

int threads_init(void)
{
    process_id = getpid();
    return pthread_key_create(&key, thread_exits);
}

Thread *thread_find(void)
{
    Thread *thread = pthread_getspecific(key);

    if (!thread) {
        threads_reap();
        if (!(thread = calloc(1, sizeof *thread)) || pthread_setspecific(key, thread)) {
            free(thread);
            return NULL;
        }
        thread->tid = syscall(SYS_gettid);
        thread->next = threads;
        threads = thread;
    }
    last_thread_id = thread_pointer();
    publish(last_thread, thread);
    return thread;
}

static void lane_close(Thread *thread, int slot)
{
    struct lane *lane = thread->lanes[slot];

    thread->lanes[slot] = NULL;
    if (lane)
        Py_XDECREF(lane->reader);
    free(lane);
}

void lanes_close(int slot)
{
    for (Thread *thread = threads; thread; thread = thread->next)
        lane_close(thread, slot);
}

void threads_reap(void)
{
    for (Thread **link = &threads, *thread; (thread = *link);) {
        if (!__atomic_load_n(&thread->dead, __ATOMIC_ACQUIRE)) {
            link = &thread->next;
            continue;
        }
        *link = thread->next;
        for (int slot = 0; slot < stream_slots; slot++)
            lane_close(thread, slot);
        free(thread);
    }
}

void threads_after_fork(void)
{
    Thread *survivor = pthread_getspecific(key);

    process_id = getpid();
    last_thread = NULL;
    for (Thread *thread = threads; thread; thread = thread->next)
        thread->dead = thread != survivor;
    if (survivor) {
        survivor->tid = process_id;
        survivor->depth = 0;
        survivor->task_version = 0;
    }
}
