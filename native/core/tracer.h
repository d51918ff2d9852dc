/* The entry to the tracer's core. A language binding uses this header, source.h, event.h and quick.h.
 *
 * The core relies on no lock of the caller's, and never ends the program. It calls the caller's code only through
 * tracer_host.
 *
 * Locks are taken in this order: the tracer's lock, then a thread's lock, then the locks of run.h, clock.c and base/. A
 * thread that holds its own lock may try the tracer's lock, but must not wait for it. Plans, channels and the epoch
 * change only while all threads are stopped. So a thread may use them freely while it holds its own lock.
 *
 * A forked child keeps its runs, with their ledgers and folders. At its first use of the core, it drops the parent's
 * streams and counters without changing them. This needs no fork handler, so it also works after a bare clone().
 */
#pragma once
#include "board.h"
#include "thread.h"

/* The length of a "tick". While events come, the core does its periodic work once in each tick: it looks for new boards
 * and ended runs, reads the thread's name again, and so on. */
#define TICK_NS 40000000

extern struct tracer {
    uint64_t epoch; /* This number increases whenever the runs may have changed. It is never 0. */
    uint64_t coarse_tick_start;
    uint32_t pid;
    bool is_recording;
    bool has_frames, follows_tasks; /* True if it is true for any channel. */
} tracer;

/* What the runs of one epoch need the language binding to hook. */
struct wishes {
    uint64_t epoch;
    bool is_recording, collections, waits;
    bool is_inherited;         /* Some run reaches new programs only through their environment. */
    const struct calls *calls; /* NULL if no run wants calls. It is never freed. */
};

/* A language binding sets this before it starts the core if its events can come from anywhere, even from malloc.
 *
 * The fork handlers then run between `enter` and `leave`, and not at all if `enter` returns false. A thread may write
 * events until its last instruction, so its record is kept until the kernel says that the thread is gone. Such a
 * binding must use own_thread, and not tracer_thread.
 */
extern const struct tracer_host {
    bool (*enter)(void);
    void (*leave)(void);
} *tracer_host;

/* Start the core. Each thread's record gets `binding_size` more bytes. Only the first call has an effect. Returns 0 or
 * a negative errno. */
int tracer_start(size_t binding_size);

/* Read the environment and the boards now. `places` names more boards, one on each line. If it is NULL, PMUTRACE_BOARDS
 * is used. */
void tracer_refresh(const char *places);
struct wishes tracer_wishes(void);

/* Refresh if PMUTRACE_HOME has changed since it was last read. */
void tracer_follow_home(void);

/* Add a note to the summary of each run. With `only_inherited`, add it only to the runs that new programs find through
 * their environment. */
void tracer_note_runs(bool only_inherited, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define tracer_note(...) tracer_note_runs(false, __VA_ARGS__)

/* Add to `skipped_calls` in the ledger of each run. */
void tracer_count_skipped_calls(uint64_t calls);

/* Keep the caller's own work between these two calls out of the thread's counters. Pauses nest. `thread` may be
 * NULL. */
void tracer_pause(struct thread *thread);
void tracer_resume(struct thread *thread);

/* A number that changes with the epoch, with the caller's count of forks, and about once a second. */
static inline uint64_t tracer_period(const struct thread *thread, uint64_t forks)
{
    return (load_relaxed(tracer.epoch) + forks) << 32 ^ thread->tick_start >> 30;
}

extern __thread struct thread *own_thread;
struct thread *tracer_add_thread(void);

/* In a library that dlopen has loaded, each use of a thread-local variable costs a function call. So a thread first
 * looks for its record in this table. It owns its place from when it claims it until it exits. */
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

/* Returns the calling thread's record, or NULL if there is no memory for it. */
static always_inline struct thread *tracer_thread(void)
{
    struct thread_place *place = thread_place();

    if (likely(load_relaxed(place->thread_pointer) == thread_pointer()))
        return place->thread;
    return own_thread ?: tracer_add_thread();
}

/* Read the boards if they have changed, and do the periodic work. */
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

/* These are for the core and the preloaded library. The caller of tracer_lock must hold no other lock. */
void tracer_lock(void);
bool tracer_try_lock(void);
void tracer_unlock(void);
void tracer_read_boards(void);
