/* Pause threads at their samples, to read what the kernel cannot copy. No function here needs the GIL. */
#pragma once
#include "interpreter.h"

#include <signal.h>

/* The events that `pausing_follow` gets must send this. A program ignores it unless it asks for it. */
#define PAUSE_SIGNAL SIGURG

/* A thread at one sample. It is released with `free`. */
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
    long long clock_offset; /* our CLOCK_MONOTONIC less the samples' */
    pthread_mutex_t lock;   /* for the rest, and for the times and states of the followed threads */
    pthread_cond_t changed;
    Followed *followed;
    Pause *oldest, **end;
    size_t held; /* bytes */
    bool has_denied_privilege; /* A set-user-id program was started under ptrace. */
} Pausing;

void pausing_init(Pausing *, long long clock_offset);
void pausing_destroy(Pausing *);

/* Attach to a thread, and enable its events. Returns 0 or an errno. The descriptors must outlive the following.
 * The last `guard_count` of them tell that the thread is about to call exec. */
int pausing_follow(Pausing *, int pid, int tid, const Runtime *, const int *events, size_t count, size_t guard_count);
/* Whether the thread has ended, has called exec, no longer pauses, or is not followed at all. */
bool pausing_has_ended(Pausing *, int tid);
/* Disable its events and let it go, without interrupting it. Its pauses can still be taken. */
void pausing_release(Pausing *, int tid);
void pausing_forget(Pausing *, int tid);

/* Whether the thread's own events were sampling it at that time. */
bool pausing_covers(Pausing *, int tid, uint64_t time);
/* The pause at a sample, or NULL. It waits for one that is being made. */
Pause *pausing_take(Pausing *, int tid, uint64_t time, const StackCopy *registers);
