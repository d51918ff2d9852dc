/* Commands that write events from other threads, or from forks, while the main thread takes more commands. */
#include <pthread.h>

#include "base/memory.h"
#include "driver.h"

#define MAX_WRITERS 1024

static struct writer {
    pthread_t thread;
    long number, least, written;
    bool goes_on;
} writers[MAX_WRITERS];

static long writer_count, next_number = 1;
static bool must_stop;
static pthread_barrier_t all_made;

/* Writers with odd numbers take the quick path where they can. Those that run until `join` sleep now and then, to keep
 * the trace small. */
static void *write_events(void *argument)
{
    struct writer *writer = argument;

    pthread_barrier_wait(&all_made);
    while (writer->written < writer->least || (writer->goes_on && !load_relaxed(must_stop))) {
        emit_tick(writer->number, writer->written++, "some text", writer->number % 2);
        if (writer->goes_on && writer->written % 32 == 0)
            usleep(2000);
    }
    return NULL;
}

/* Arguments: THREADS EVENTS GO_ON. Each thread writes EVENTS events. If GO_ON is 1, it continues until `join`. */
static void spawn(char **arguments)
{
    pthread_attr_t attributes;

    writer_count = atol(arguments[0]);
    require(writer_count <= MAX_WRITERS);
    must_stop = false;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 1 << 20);
    pthread_barrier_init(&all_made, NULL, writer_count);
    for (struct writer *writer = writers; writer < writers + writer_count; writer++) {
        *writer = (struct writer){.number = next_number++, .least = atol(arguments[1]), .goes_on = atoi(arguments[2])};
        require(pthread_create(&writer->thread, &attributes, write_events, writer) == 0);
    }
    pthread_attr_destroy(&attributes);
}

/* Answers with each writer's number and its count of events. */
static void join(char **arguments __attribute__((unused)))
{
    store_relaxed(must_stop, true);
    for (struct writer *writer = writers; writer < writers + writer_count; writer++) {
        pthread_join(writer->thread, NULL);
        printf("%ld %ld ", writer->number, writer->written);
    }
    pthread_barrier_destroy(&all_made);
}

/* Arguments: FORKS EVENTS. Each child is one more writer. It answers as `join` does. */
static void forks(char **arguments)
{
    long count = atol(arguments[1]);

    for (long left = atol(arguments[0]); left; left--, next_number++) {
        pid_t child = fork();

        if (!child) {
            alarm(30);
            for (long n = 0; n < count; n++)
                emit_tick(next_number, n, "", true);
            syscall(SYS_exit_group, 0); /* A sanitizer's _exit would report the parent's threads as leaked. */
        }
        require(wait_for(child) == 0);
        printf("%ld %ld ", next_number, count);
    }
}

static void *emit_one(void *n)
{
#ifdef __SANITIZE_ADDRESS__
    /* In this build the core allocates with malloc, and so would never wait for the lock. */
    lock_take(&memory_lock);
    lock_release(&memory_lock);
#endif
    tracer_thread();
    emit_tick(0, atol(n), "", true);
    return NULL;
}

/* Argument: N. A new thread first has to wait for a lock, and then writes event N. */
static void emit_in_thread(char **arguments)
{
    pthread_t thread;

    lock_take(&memory_lock);
    require(pthread_create(&thread, NULL, emit_one, arguments[0]) == 0);
    while (!has_called("base/lock.c"))
        usleep(100);
    lock_release(&memory_lock);
    pthread_join(thread, NULL);
}

const struct command thread_commands[] = {
    {"spawn", spawn}, {"join", join}, {"forks", forks}, {"emit_in_thread", emit_in_thread}, {0},
};
