/* Give spans and calls what runs on their behalf in other tasks and threads.
 *
 * Where work is spawned, each open frame gets a *cause*, which points to that of the frame around it. A thread that
 * runs the work *serves* the innermost one. It gathers its deltas, and hands them up the chain whenever that changes.
 */
#pragma once
#include "fold.h"

typedef struct Cause {
    struct Cause *parent;
    Frame *frame; /* NULL once that has ended */
    size_t references;
    uint64_t stamp;
    /* For waits.c: how many that work for it are in each state, and what they change of its own strand's times. */
    size_t helpers[WAIT_STATES];
    uint64_t seen[WAIT_STATES], moved[WAIT_STATES];
    uint64_t extra[]; /* by measure, beyond the frame's own sums */
} Cause;

/* A piece of work that a strand does for another. */
typedef struct Job {
    struct Job *outer;
    uint64_t id;
    bool is_whole_thread;
    size_t depth; /* The strand's frames below this one are no part of it. */
    Cause *cause;
} Job;

/* Each pointer to a cause holds a reference, so it is changed only through this. */
void cause_set(Fold *, Cause **, Cause *);
/* Move the pointer past the causes that have ended, and return it. */
Cause *cause_live(Fold *, Cause **);
/* On whose behalf the strand runs, or NULL. */
Cause *cause_of_strand(Fold *, Strand *);

void cause_spawn(Fold *, Thread *, uint64_t id);
void cause_adopt(Fold *, Strand *task);
void job_begin(Fold *, Thread *, uint64_t id, int kind);
void job_end(Fold *, Thread *, uint64_t id);
void cause_forget(Fold *, Strand *);

/* Call the first before a thread's task or job changes, and the second after. */
void served_flush(Fold *, Thread *);
void served_choose(Fold *, Thread *);

/* waits.c defines these. The second is for when the thread's task or job has changed. */
void waits_settle(Fold *, Cause *);
void waits_update(Fold *, Thread *);

/* Some work for the frame is missing from its `caused`. The reason is STILL_RUNNING or UNLINKED. */
void cause_mark_incomplete(Fold *, Frame *, int reason);

void cause_open(Fold *, Frame *);
void cause_close(Fold *, Frame *);
