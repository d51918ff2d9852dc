/* libpmutrace: the tracer's core, which a language's binding drives through this header, source.h and event.h.
 *
 * Nothing here relies on a lock of the caller's, calls back into the caller, or ends the program.
 *
 * The order of locks: the tracer's, then a thread's, then those of run.h, clock.c and base/. A thread that holds its
 * own lock may only try the tracer's. Plans, channels and the epoch change only while all threads are stopped, so
 * under its own lock a thread may use them freely.
 *
 * Across fork the child keeps its runs, with their ledgers and folders. It drops all streams and counters without
 * finishing them, at its first use of the core. That needs no fork handler, so it also covers a bare clone().
 */
#pragma once
#include "board.h"
#include "thread.h"

#define TICK_NS 40000000 /* How often the occasional work is done, while events come. */

extern struct tracer {
    uint64_t epoch; /* It moves when the runs may have changed. It is never 0. */
    uint64_t coarse_tick_start;
    uint32_t pid;
    bool is_recording;
    bool has_frames, follows_tasks; /* Some channel does. */
} tracer;

/* What the binding must hook for the runs of one epoch. */
struct wishes {
    uint64_t epoch;
    bool is_recording, collections, waits;
    bool is_inherited;         /* Some run reaches new programs only through their environment. */
    const struct calls *calls; /* NULL if none are wanted. Never freed. */
};

/* A binding whose events can come from anywhere, such as from malloc, sets this before it starts the core.
 *
 * The fork handlers then run between `enter` and `leave`, and not at all if `enter` returns false. A thread may write
 * events up to its last instruction, so its record stays until the kernel no longer knows the thread. Such a binding
 * must use own_thread, not tracer_thread. */
extern const struct tracer_host {
    bool (*enter)(void);
    void (*leave)(void);
} *tracer_host;

/* Each thread's record gets `binding_size` more bytes. Only the first call has an effect. Returns a negative errno. */
int tracer_start(size_t binding_size);

/* Read the environment and the boards now. `places` names more boards, one a line, or is NULL. */
void tracer_refresh(const char *places);
struct wishes tracer_wishes(void);

/* Refresh if PMUTRACE_HOME has changed since it was last read. */
void tracer_follow_home(void);

/* Have the summary of each run say something, or only of those that new programs find through their environment. */
void tracer_note_runs(bool only_inherited, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define tracer_note(...) tracer_note_runs(false, __VA_ARGS__)

/* Keep the caller's own occasional work out of the thread's counters. Pauses nest. */
void tracer_pause(struct thread *thread);
void tracer_resume(struct thread *thread);

extern __thread struct thread *own_thread;
struct thread *tracer_add_thread(void);

/* In a library that was loaded late, a thread-local variable costs a call. So a thread first tries a place in this
 * table, which is its own from when it claims it until it exits. */
#define THREAD_PLACES 64
extern struct thread_place {
    void *thread_pointer;
    struct thread *thread;
} thread_places[THREAD_PLACES];

static always_inline void *thread_pointer(void)
{
#if defined(__x86_64__) /* GCC has the builtin there only from version 11. */
    void *pointer;

    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
#else
    return __builtin_thread_pointer();
#endif
}

static always_inline struct thread_place *thread_place(void)
{
    return &thread_places[(uintptr_t)thread_pointer() / 4096 % THREAD_PLACES];
}

/* NULL without memory. */
static always_inline struct thread *tracer_thread(void)
{
    struct thread_place *place = thread_place();

    if (likely(load_relaxed(place->thread_pointer) == thread_pointer()))
        return place->thread;
    return own_thread ?: tracer_add_thread();
}

void tracer_catch_up(void);

static always_inline bool tracer_is_behind(void)
{
    return clock_read(CLOCK_MONOTONIC_COARSE) - load_relaxed(tracer.coarse_tick_start) >= TICK_NS || boards_moved();
}

/* Whether any run may want an event. This is all that an event costs when none does. */
static always_inline bool tracer_is_recording(void)
{
    if (unlikely(tracer_is_behind()))
        tracer_catch_up();
    return load_relaxed(tracer.is_recording);
}

/* For the core's own files. The caller of the first holds no lock. */
void tracer_lock(void);
bool tracer_try_lock(void);
void tracer_unlock(void);
void tracer_read_boards(void);
