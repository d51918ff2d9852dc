/* Each thread's counters, less what the tracer's own work adds to them. */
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

/* NULL if the stream was closed meanwhile, or there is no memory. Without a reader, every counter is unread. */
struct lane *lane_open(Thread *thread, Stream *stream)
{
    struct excursion excursion;
    uint32_t count = stream->counter_count;
    PyObject *reader = NULL;
    bool entered = count && runtime_enter(thread, &excursion, false);

    if (entered && !stream->closed && !thread->lanes[stream->slot]) {
        PyObject *open_reader = Py_NewRef(stream->open_reader);
        reader = runtime_checked(thread, PyObject_CallNoArgs(open_reader));
        Py_DECREF(open_reader);
        if (reader && (reader == Py_None || ((Reader *)reader)->slots != count))
            Py_CLEAR(reader);
    }
    if (!stream->closed && !thread->lanes[stream->slot]) {
        struct lane *lane = thread->lanes[stream->slot] = calloc(1, sizeof *lane + 2 * count * sizeof(uint64_t));
        if (lane) {
            lane->reader = (Reader *)Py_XNewRef(reader);
            lane->before = lane->bias + count;
        }
    }
    Py_XDECREF(reader);
    if (entered)
        runtime_leave(thread, &excursion);
    return stream->closed ? NULL : thread->lanes[stream->slot];
}

/* Until hush_end, the thread's counters stand still as far as the trace can tell. */
void hush_begin(Thread *thread)
{
    if (thread->hushes++)
        return;
    for (int slot = 0; slot < stream_slots; slot++) {
        struct lane *lane = thread->lanes[slot];

        if (lane && lane->reader) {
            reader_read(lane->reader, clock_now(), lane->before);
            lane->hushed = true;
        }
    }
}

void hush_end(Thread *thread)
{
    uint64_t after[MAX_CONTEXTS];

    if (--thread->hushes)
        return;
    for (int slot = 0; slot < stream_slots; slot++) {
        struct lane *lane = thread->lanes[slot];

        if (!lane || !lane->hushed)
            continue;
        lane->hushed = false;
        reader_read(lane->reader, clock_now(), after);
        for (uint32_t i = 0; i < lane->reader->slots; i++)
            if (after[i] != COUNTER_UNREAD && after[i] > lane->before[i])
                lane->bias[i] += after[i] - lane->before[i];
    }
}
