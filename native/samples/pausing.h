/* Pause threads at their samples, to read what the kernel cannot copy. No function here needs the GIL. */
#pragma once
#include "interpreter.h"

#include <signal.h>

/* The events given to `pausing_follow` must send this signal. A program ignores it by default. */
#define PAUSE_SIGNAL SIGURG

/* What was read of a thread while it was paused at one sample. Release it with `free`. */
typedef struct Pause {
    struct Pause *next;
    int tid;
    uint64_t earlier; /* the time of the thread's pause before this one */
    size_t size;
    Capture capture;
} Pause;

typedef struct Followed Followed;

typedef struct {
    Codes codes;
    long long clock_offset; /* our CLOCK_MONOTONIC minus the samples' clock */
    pthread_mutex_t lock;   /* guards the members below, and the times and states of the followed threads */
    pthread_cond_t changed;
    Followed *followed;
    Pause *oldest, **end; /* the queue of pauses whose samples have not been read */
    size_t held;          /* the bytes in that queue */
    bool has_denied_privilege; /* A set-user-id program was started under ptrace. */
} Pausing;

void pausing_init(Pausing *, long long clock_offset);
void pausing_destroy(Pausing *);

/* Attach to a thread, and enable its events. Returns 0 or an errno. The descriptors must stay open until
 * `pausing_forget`. The last `breakpoint_count` of them are breakpoints on the functions that call exec. */
int pausing_follow(Pausing *, int pid, int tid, const Runtime *, const int *events, size_t count,
                   size_t breakpoint_count);
/* Whether the thread has ended, has called exec, no longer pauses, or is not followed at all. */
bool pausing_has_ended(Pausing *, int tid);
/* Disable the thread's events and detach, without interrupting it. Its pauses can still be taken. */
void pausing_release(Pausing *, int tid);
void pausing_forget(Pausing *, int tid);

/* Whether the thread's own events were sampling it at that time. */
bool pausing_covers(Pausing *, int tid, uint64_t time);
/* Remove and return the pause that belongs to a sample, or NULL. If the thread is being read now, this waits. */
Pause *pausing_take(Pausing *, int tid, uint64_t time, const StackCopy *registers);
