/* What the fold knows of each thread, and of each CPU. */
#pragma once
#include "frames.h"

enum { NAME_SIZE = 64 };

/* A thread's state in the scheduler. */
enum { RUNNING, WAITING, SLEEPING, BLOCKED, STATES, UNKNOWN = STATES };

/* Bits of sched_switch's prev_state. Preemption sets a higher bit than these. Which bit depends on the kernel. */
enum { TASK_UNINTERRUPTIBLE = 0x2, TASK_DEAD = 0x30, TASK_GONE = 0x70, TASK_NOT_RUNNABLE = 0xff };
enum { TASK_NOLOAD = 0x400 }; /* With TASK_UNINTERRUPTIBLE, older kernels give this for an idle kernel thread. */

/* The last readings of a thread's or a CPU's counters. */
typedef struct {
    bool has_begun;
    uint32_t stream;
    uint64_t gaps;  /* the last event's count of gaps in its stream. If that changes, events were lost. */
    uint64_t *last; /* by measure; for TIME it is the timestamp */
    uint64_t read;  /* the measures that any event tried to read */
    uint64_t known; /* the measures whose value in `last` is valid */
} Source;

/* A thread entered a WaitState. */
typedef struct {
    int64_t time, state;
} Change;

typedef struct {
    Change *at;
    size_t size, used;
} Changes;

typedef struct Thread {
    struct Thread *next;
    int64_t tid, pid; /* -1 if unknown */
    char name[NAME_SIZE];
    size_t name_size;
    bool is_in_scope; /* The recording follows it. Other threads appear only in the scheduler's events. */
    CallStack stack;
    CallStack *task; /* the one that it runs now, or NULL */
    Source source;
    int64_t last_cpu, last_seen, state_since;
    int state;
    uint64_t events, switches, losses, counted, in_state[STATES];
    Marks marks;
    Delta *carried; /* See count_event. */
    uint64_t lane;  /* on the timeline, or 0 */

    bool runs_greenlet;
    uint64_t *in_greenlets; /* by measure, what it counted in greenlets */
    uint64_t *outside;      /* by measure, what it counted in no frame and on behalf of no frame */

    /* For causes.c. */
    struct Cause *works_for;
    bool has_pending;
    uint64_t *pending;         /* by measure, what it has counted for `works_for` and not yet added there */
    uint64_t *pending_outside; /* the part of that which was in no frame */
    Marks pending_marks;
    bool is_helper; /* It is in the fold's list of `helpers`. */
    struct Thread *next_helper;

    /* For waits.c. */
    WaitState wait;
    bool has_changes, is_in_doubt;
    Changes changes;
} Thread;

typedef struct Cpu {
    struct Cpu *next;
    int64_t id;
    Source source;
    Thread *current;
    Delta *carried; /* for the events of an unknown thread */
    uint64_t lane;  /* on the timeline, or 0 */
} Cpu;

static inline Thread *owner_of(CallStack *stack)
{
    return (Thread *)((char *)(stack->thread_stack ? stack->thread_stack : stack) - offsetof(Thread, stack));
}

static inline CallStack *running_stack(Thread *thread)
{
    return thread->task ? thread->task : &thread->stack;
}

/* The top of the thread's own stack, unless a greenlet runs in its place. */
static inline Frame *thread_top(const Thread *thread)
{
    return unlikely(thread->runs_greenlet) ? NULL : thread->stack.top;
}

/* The frame that gets the thread's self counts now, or NULL. */
static inline Frame *innermost_frame(const Thread *thread)
{
    return top_of(thread->task) ? top_of(thread->task) : thread_top(thread);
}
