/* Pause threads at their samples, to read what the kernel cannot copy. No function here needs the GIL.
 *
 * A followed thread has events of its own, which sample user mode alone and send it a signal. Under ptrace it stops
 * for that signal before its next instruction, so no system call is interrupted. The signal is never delivered.
 *
 * Each followed thread has a tracer thread of ours. When the tracer thread ends, for any reason, the kernel detaches
 * it: the followed thread keeps running or, if it has died, is reported to its parent. We wait for stops with
 * WNOWAIT, so that if we die during a stop, the kernel still delivers the signal that caused it.
 *
 * Under ptrace, a set-user-id program gets no privilege. So we put breakpoints on the functions that call exec. They
 * send the same signal, and there we detach from the thread.
 */
#include "pausing.h"

#include <elf.h>
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#define WAKE_SIGNAL (SIGRTMIN + 5)

enum {
    MAX_STACK = 256 << 10,
    MAX_HELD = 32 << 20,     /* the most bytes in the queue of pauses */
    KEPT_NS = 2000000000,    /* how long a pause stays in the queue */
    MAX_WAIT_NS = 200000000, /* how long a sample waits for its pause */
    MAX_MISSES = 4,          /* After this many samples in a row with no pause, we give up on a thread. */
};

struct Followed {
    Followed *next;
    Pausing *owner;
    int pid, tid, error;
    pthread_t tracer;
    Interpreter *interpreter;
    uint8_t *stack;
    uint64_t since, until; /* when we attached and detached; each is 0 until then */
    uint64_t paused_at;    /* the time of its latest pause */
    bool is_released, is_joined;
    bool is_silent; /* Its last sample brought no pause, perhaps because it blocks the signal. */
    int misses;     /* samples in a row that had no pause */
    size_t event_count, breakpoint_count; /* The breakpoints are the last of the events. */
    int events[];
};

static uint64_t now(const Pausing *self)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec - self->clock_offset;
}

static struct timespec after(clockid_t clock, long ns)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return (struct timespec){time.tv_sec + (time.tv_nsec + ns) / 1000000000, (time.tv_nsec + ns) % 1000000000};
}

static void switch_events(const Followed *thread, unsigned long request)
{
    for (size_t i = 0; i < thread->event_count; i++)
        ioctl(thread->events[i], request, 0);
}

static bool read_registers(int tid, StackCopy *user, uint64_t *tls)
{
    struct user_regs_struct all;
    struct iovec place = {&all, sizeof all};

    if (ptrace(PTRACE_GETREGSET, tid, NT_PRSTATUS, &place) < 0 || place.iov_len != sizeof all)
        return false;
#ifdef __aarch64__
    user->ip = all.pc, user->sp = all.sp, user->fp = all.regs[29], user->lr = all.regs[30];
    return ptrace(PTRACE_GETREGSET, tid, NT_ARM_TLS, &(struct iovec){tls, sizeof *tls}) == 0;
#else
    user->ip = all.rip, user->sp = all.rsp, user->fp = all.rbp, *tls = all.fs_base;
    return true;
#endif
}

/* The read stops at the end of the stack's mapping. Except in the main thread, the thread's own data lie just above
 * its stack, and are left out. */
static void copy_stack(Followed *thread, uint64_t tls, StackCopy *user)
{
    size_t size = tls > user->sp && tls - user->sp < MAX_STACK ? tls - user->sp : MAX_STACK;
    ssize_t got = process_vm_readv(thread->tid, &(struct iovec){thread->stack, size}, 1,
                                   &(struct iovec){(void *)user->sp, size}, 1, 0);

    user->address = user->sp;
    user->bytes = thread->stack;
    user->size = got > 0 ? got : 0;
}

static Pause *unlink_pause(Pausing *self, Pause **link)
{
    Pause *pause = *link;

    if (!(*link = pause->next))
        self->end = link;
    self->held -= pause->size;
    return pause;
}

static void keep(Followed *thread, const Capture *capture)
{
    Pausing *self = thread->owner;
    size_t frames = capture->python_count * sizeof *capture->python, size = sizeof(Pause) + frames + capture->user.size;
    Pause *pause = malloc(size);

    if (!pause)
        return;
    *pause = (Pause){NULL, thread->tid, thread->paused_at, size, *capture};
    pause->capture.python = memcpy(pause + 1, capture->python, frames);
    pause->capture.user.bytes = memcpy((char *)(pause + 1) + frames, capture->user.bytes, capture->user.size);
    pthread_mutex_lock(&self->lock);
    /* If a sample was lost, nobody will take its pause, so old pauses are dropped. */
    while (self->oldest && (self->held > MAX_HELD || self->oldest->capture.time + KEPT_NS < capture->time))
        free(unlink_pause(self, &self->oldest));
    *self->end = pause;
    self->end = &pause->next;
    self->held += size;
    thread->paused_at = capture->time;
    thread->is_silent = false;
    pthread_cond_broadcast(&self->changed);
    pthread_mutex_unlock(&self->lock);
}

static enum sender { PROGRAM, TIMER, BREAKPOINT } sender_of_signal(const Followed *thread)
{
    siginfo_t signal;

    if (ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &signal) < 0 || signal.si_code != POLL_IN)
        return PROGRAM;
    for (size_t i = thread->event_count - thread->breakpoint_count; i < thread->event_count; i++)
        if (thread->events[i] == signal.si_fd)
            return BREAKPOINT;
    return TIMER;
}

/* The thread has called exec under ptrace, because no breakpoint stopped it before. */
static void note_exec(Followed *thread)
{
    char path[32];
    struct stat program;

    snprintf(path, sizeof path, "/proc/%d/exe", thread->pid);
    if (stat(path, &program) == 0 && program.st_mode & (S_ISUID | S_ISGID))
        __atomic_store_n(&thread->owner->has_denied_privilege, true, __ATOMIC_RELAXED);
}

static void pause_at_sample(Followed *thread)
{
    Capture capture = {.user.pid = thread->pid, .time = now(thread->owner)};
    uint64_t tls;

    bool is_read = read_registers(thread->tid, &capture.user, &tls);
    if (is_read) {
        copy_stack(thread, tls, &capture.user);
        interpreter_read(thread->interpreter, thread->tid, tls, &capture);
    }
    ptrace(PTRACE_CONT, thread->tid, NULL, NULL);
    if (is_read)
        keep(thread, &capture);
}

/* Handle the thread's stops. Returns when the thread has ended, calls exec, or is released. */
static void serve(Followed *thread)
{
    for (bool is_last = false; !is_last;) {
        siginfo_t stop = {0};
        is_last = __atomic_load_n(&thread->is_released, __ATOMIC_ACQUIRE);
        if (waitid(P_ALL, 0, &stop, WEXITED | WNOWAIT | __WALL | __WNOTHREAD | (is_last ? WNOHANG : 0)) < 0) {
            if (errno != EINTR)
                return;
            continue;
        }
        int signal = stop.si_status & 0xff, event = stop.si_status >> 8;
        if (stop.si_code != CLD_TRAPPED)
            return;
        if (event == PTRACE_EVENT_EXEC) {
            note_exec(thread);
            return;
        }
        if (event == PTRACE_EVENT_STOP) { /* Job control has stopped it, or has continued it. */
            ptrace(signal == SIGTRAP ? PTRACE_CONT : PTRACE_LISTEN, stop.si_pid, NULL, NULL);
            continue;
        }
        switch (signal == PAUSE_SIGNAL ? sender_of_signal(thread) : PROGRAM) {
        case PROGRAM:
            ptrace(PTRACE_CONT, stop.si_pid, NULL, (void *)(long)signal);
            break;
        case TIMER:
            pause_at_sample(thread);
            break;
        case BREAKPOINT:
            switch_events(thread, PERF_EVENT_IOC_DISABLE);
            ptrace(PTRACE_DETACH, stop.si_pid, NULL, NULL);
            return;
        }
    }
}

/* Set `since` or `until` to the present time, and wake those who wait for it. */
static void announce(Followed *thread, uint64_t *time)
{
    pthread_mutex_lock(&thread->owner->lock);
    *time = now(thread->owner);
    pthread_cond_broadcast(&thread->owner->changed);
    pthread_mutex_unlock(&thread->owner->lock);
}

static void *trace(void *argument)
{
    Followed *thread = argument;
    sigset_t others;

    sigfillset(&others);
    sigdelset(&others, WAKE_SIGNAL);
    pthread_sigmask(SIG_SETMASK, &others, NULL);
    if (ptrace(PTRACE_SEIZE, thread->tid, NULL, (void *)PTRACE_O_TRACEEXEC) < 0) {
        thread->error = errno;
    } else {
        switch_events(thread, PERF_EVENT_IOC_ENABLE);
        announce(thread, &thread->since);
        serve(thread);
        switch_events(thread, PERF_EVENT_IOC_DISABLE);
    }
    announce(thread, &thread->until);
    return NULL;
}

static Followed **link_of(Pausing *self, int tid)
{
    Followed **link = &self->followed;

    while (*link && (*link)->tid != tid)
        link = &(*link)->next;
    return link;
}

int pausing_follow(Pausing *self, int pid, int tid, const Runtime *runtime, const int *events, size_t count,
                   size_t breakpoint_count)
{
    Followed *thread = calloc(1, sizeof *thread + count * sizeof *events);

    if (!thread)
        return ENOMEM;
    *thread = (Followed){self->followed, self, pid, tid, .event_count = count, .breakpoint_count = breakpoint_count,
                         .stack = malloc(MAX_STACK), .interpreter = interpreter_new(runtime, &self->codes, pid)};
    memcpy(thread->events, events, count * sizeof *events);
    self->followed = thread;
    int error = thread->stack && thread->interpreter ? pthread_create(&thread->tracer, NULL, trace, thread) : ENOMEM;
    thread->is_joined = error;
    pthread_mutex_lock(&self->lock);
    while (!error && !thread->since && !thread->until)
        pthread_cond_wait(&self->changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
    if (error || (error = thread->error))
        pausing_forget(self, tid);
    return error;
}

bool pausing_has_ended(Pausing *self, int tid)
{
    const Followed *thread = *link_of(self, tid);

    pthread_mutex_lock(&self->lock);
    bool has_ended = !thread || thread->until || thread->misses >= MAX_MISSES;
    pthread_mutex_unlock(&self->lock);
    return has_ended;
}

void pausing_release(Pausing *self, int tid)
{
    Followed *thread = *link_of(self, tid);

    if (!thread || thread->is_joined)
        return;
    switch_events(thread, PERF_EVENT_IOC_DISABLE);
    __atomic_store_n(&thread->is_released, true, __ATOMIC_RELEASE);
    /* A signal that comes just before the tracer waits is missed, so it is sent again. */
    while (!thread->is_joined) {
        struct timespec limit = after(CLOCK_REALTIME, 1000000);
        pthread_kill(thread->tracer, WAKE_SIGNAL);
        thread->is_joined = pthread_timedjoin_np(thread->tracer, NULL, &limit) != ETIMEDOUT;
    }
}

void pausing_forget(Pausing *self, int tid)
{
    Followed **link = link_of(self, tid), *thread = *link;

    if (!thread)
        return;
    pausing_release(self, tid);
    *link = thread->next;
    free(thread->interpreter);
    free(thread->stack);
    free(thread);
}

bool pausing_covers(Pausing *self, int tid, uint64_t time)
{
    const Followed *thread = *link_of(self, tid);

    pthread_mutex_lock(&self->lock);
    bool covers = thread && thread->since <= time && (!thread->until || time < thread->until);
    pthread_mutex_unlock(&self->lock);
    return covers;
}

Pause *pausing_take(Pausing *self, int tid, uint64_t time, const StackCopy *registers)
{
    Followed *thread = *link_of(self, tid);
    struct timespec limit = after(CLOCK_MONOTONIC, MAX_WAIT_NS);
    Pause **link, *found = NULL;

    pthread_mutex_lock(&self->lock);
    while (thread && thread->paused_at < time && !thread->until && !thread->is_silent)
        thread->is_silent = pthread_cond_timedwait(&self->changed, &self->lock, &limit) == ETIMEDOUT;
    for (link = &self->oldest; *link && ((*link)->tid != tid || (*link)->capture.time < time);)
        link = &(*link)->next;
    /* If the registers differ from the sample's, the thread ran further before it stopped. */
    const StackCopy *then = *link ? &(*link)->capture.user : NULL;
    if (then && (*link)->earlier < time && then->ip == registers->ip && then->sp == registers->sp)
        found = unlink_pause(self, link);
    if (thread)
        thread->misses = found ? 0 : thread->misses + 1;
    pthread_mutex_unlock(&self->lock);
    return found;
}

/* The signal's only job is to interrupt the tracer thread's `waitid`. */
static void wake(int Py_UNUSED(signal))
{
}

void pausing_init(Pausing *self, long long clock_offset)
{
    pthread_condattr_t monotonic;
    struct sigaction on_child;

    *self = (Pausing){.codes.lock = PTHREAD_MUTEX_INITIALIZER, .clock_offset = clock_offset,
                      .lock = PTHREAD_MUTEX_INITIALIZER, .end = &self->oldest};
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&self->changed, &monotonic);
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = wake}, NULL);
    /* Otherwise each pause would wake the thread that waits for the command. */
    sigaction(SIGCHLD, NULL, &on_child);
    on_child.sa_flags |= SA_NOCLDSTOP;
    sigaction(SIGCHLD, &on_child, NULL);
}

void pausing_destroy(Pausing *self)
{
    while (self->followed)
        pausing_forget(self, self->followed->tid);
    while (self->oldest)
        free(unlink_pause(self, &self->oldest));
    for (Definition *next; self->codes.untaken; self->codes.untaken = next) {
        next = self->codes.untaken->next;
        definition_free(self->codes.untaken);
    }
    pair_clear(&self->codes.defined);
    pthread_cond_destroy(&self->changed);
}
