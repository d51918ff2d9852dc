/* Give spans and calls what runs on their behalf in other tasks and threads.
 *
 * When a task or a job is spawned, each open frame gets a *cause*, which points to the cause of the frame around it.
 * The thread that later runs the work *works for* the innermost of those causes. It collects its deltas as pending
 * counts, and adds them to every cause in the chain before it starts to work for another.
 */
#pragma once
#include "fold.h"

typedef struct Cause {
    struct Cause *parent;
    Frame *frame; /* NULL once that has ended */
    size_t references;
    uint64_t stamp; /* See cause_flush. */
    /* For waits.c, by state. */
    size_t helpers[WAIT_STATES]; /* how many threads and tasks that work for it are in the state */
    uint64_t seen[WAIT_STATES];  /* the time of its frame's stack in the state, at the last waits_settle */
    uint64_t moved[WAIT_STATES]; /* what its helpers add to that time, or take from it */
    uint64_t extra[]; /* by measure, beyond the frame's own sums */
} Cause;

/* A piece of work that a thread or task does for another. */
typedef struct Job {
    struct Job *outer;
    uint64_t id;
    bool is_whole_thread;
    size_t depth; /* The stack had so many frames when the job began. They are not part of it. */
    Cause *cause;
} Job;

/* Each pointer to a cause holds a reference, so it is changed only through this. */
void cause_set(Fold *, Cause **, Cause *);
/* Move the pointer up the chain to the first cause whose frame has not ended, and return that or NULL. */
Cause *cause_live(Fold *, Cause **);
/* The cause that a thread or task runs for, or NULL. */
Cause *cause_of_stack(Fold *, CallStack *);

void cause_spawn(Fold *, Thread *, uint64_t id);
void cause_adopt(Fold *, CallStack *task);
void job_begin(Fold *, Thread *, uint64_t id, int kind);
void job_end(Fold *, Thread *, uint64_t id);
void cause_forget(Fold *, CallStack *);

/* Add the thread's pending counts to its causes. Call this before its task or job changes. */
void cause_flush(Fold *, Thread *);
/* Set what the thread works for. Call this after its task or job has changed. */
void cause_choose(Fold *, Thread *);

/* waits.c defines these. The second is for when the thread's task or job has changed. */
void waits_settle(Fold *, Cause *);
void waits_update(Fold *, Thread *);

/* Some work for the frame is missing from its `caused`. The reason is STILL_RUNNING or UNLINKED. */
void cause_mark_incomplete(Fold *, Frame *, int reason);

void cause_open(Fold *, Frame *);
void cause_close(Fold *, Frame *);
