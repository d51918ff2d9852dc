/* The C program that stress.py records. It does the work of stress_program.py, with LTTng-UST and pmutrace.h. */
#define _GNU_SOURCE
#include <assert.h>
#include <lttng/tracef.h>
#include <pmutrace.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define BAD_FD 987
#define EVENTS_PER_WORKER 200
#define BATCH 4

static void *native_worker(void *with_syscalls)
{
    pmutrace_span_begin("stress:work");
    for (int n = 0; n < EVENTS_PER_WORKER; n++) {
        lttng_ust_tracef("tick %d", n);
        if (with_syscalls)
            close_range(BAD_FD, BAD_FD, 0);
    }
    if (with_syscalls)
        assert(fchdir(BAD_FD) < 0);
    pmutrace_span_end();
    return NULL;
}

static void fork_worker(void)
{
    int status;
    pid_t child = fork();

    if (!child) {
        native_worker(NULL);
        _exit(0);
    }
    assert(waitpid(child, &status, 0) == child && status == 0);
}

int main(void)
{
    long threads = 0, children = 0;
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};

    getchar();
    puts("ready");
    fflush(stdout);
    while (!poll(&input, 1, 20)) {
        pthread_t batch[BATCH];

        for (int i = 0; i < BATCH; i++)
            assert(!pthread_create(&batch[i], NULL, native_worker, &threads));
        if (threads % 80 == 0) {
            fork_worker();
            children++;
        }
        for (int i = 0; i < BATCH; i++)
            pthread_join(batch[i], NULL);
        threads += BATCH;
    }
    printf("{\"user\": %ld, \"syscalls\": %ld, \"stacks\": %ld}\n", (threads + children) * (EVENTS_PER_WORKER + 2),
        threads * EVENTS_PER_WORKER, threads);
}
