/* The spans and calls that are open. Each thread has a call stack of them, and so has each task or greenlet. */
#pragma once
#include "step.h"

/* One span, function call or system call. */
typedef struct Frame {
    struct Frame *next_free, *next_made;
    struct Frame *above, *below; /* A stack is a list, because a frame can leave it from any place. */
    struct CallStack *stack;
    Row *row; /* NULL if neither this frame nor one below it has the field that rows are grouped by */
    Node *node;
    struct Cause *cause; /* NULL until a task or a job is spawned inside it */
    RowKind kind;
    Return returns;
    bool is_call;                       /* It counts among its row's calls. */
    bool is_outermost, began_outermost; /* No frame below it has the same row: now, and when it was opened. */
    uint64_t identity;                  /* a span's id, or the hash of a name */
    uint64_t serial;                    /* Frames are numbered as they are opened. */
    uint64_t first_held, last_held;     /* the serials of the spans that were open above it when it yielded */
    int64_t began, left;
    Marks marks;          /* since it was last put on the stack. The frames below it have all these marks too. */
    uint64_t call_events; /* its stack's `call_events` when `sums` was last updated */
    size_t slice;         /* 1 plus its row in slices.c, or 0 */
    void *listener_slice; /* what the listener's `open` returned, or NULL */
    uint64_t slice_id, slice_depth; /* of the nearest frame that has a slice, which may be this one */
    uint64_t incomplete;            /* the measures that are known for only a part of this call */
    /* Two arrays by measure: what the call has counted so far, and its stack's `spent` at the last update. */
    uint64_t sums[];
} Frame;

typedef struct {
    Frame **at;
    size_t size, used;
} Frames;

/* The BLOCKS states are those of a running task whose thread waits. Such a task holds up its event loop. */
typedef enum {
    ON_CPU, FOR_CPU, FOR_GIL, BLOCKS_IN_SLEEP, BLOCKS_IN_IO, BLOCKS_IN_LOCK, BLOCKS_IN_OTHER,
    FOR_LOOP, FOR_SLEEP, FOR_IO, FOR_LOCK, FOR_OTHER, WAIT_STATES,
} WaitState;

/* What waits.c keeps for each call stack. */
typedef struct {
    WaitState state;
    WaitState awaits; /* the state that it has while it is suspended */
    bool has_ended;
    int64_t since;    /* when it entered `state` */
    int64_t until;    /* when its sleep ends, or 0 */
    uint64_t awaited; /* the id of a future or a task, or 0 */
    uint64_t times[WAIT_STATES];
    struct CallStack *next, *previous; /* in the list of those that await the same id */
    struct Cause *helps;
} Waiting;

typedef struct CallStack {
    struct CallStack *thread_stack; /* for a task, the stack of the thread that runs it; else NULL */
    Frame *top;
    size_t depth;
    Frames suspended; /* generators and coroutines that have yielded */
    uint64_t process, task_id;
    uint64_t losses_seen; /* its thread's `losses` when it last stopped running */
    bool is_running, has_returned;
    bool is_greenlet; /* Its thread's own frames count nothing while it runs. */
    bool is_unlinked; /* The trace does not show which tasks it starts. */
    uint64_t call_events;
    uint64_t *spent;      /* by measure, all that was counted while it ran */
    struct Cause *origin; /* for a task, where it was spawned */
    struct Job *job;
    Waiting waiting;
} CallStack;

static inline Frame *top_of(const CallStack *stack)
{
    return stack ? stack->top : NULL;
}

/* A task runs on top of its thread's frames, so those go on counting. A greenlet runs in their place. */
static inline Frame *top_beneath(const CallStack *stack)
{
    return stack->is_greenlet ? NULL : top_of(stack->thread_stack);
}
