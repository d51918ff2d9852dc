/* Split the time in which nothing ran for a span or call by what it waited for.
 *
 * The kernel's fold lists when each thread's state changed, and the fold of a program plays those lists beside its
 * own events. Each strand is in one state at a time. A frame is in the first state, in the order of WaitState, that its
 * strand or any that works for it is in. So no time counts twice.
 */
#pragma once
#include "causes.h"

/* For the kernel's fold. */
void waits_note_switch(Fold *, Thread *before, bool is_runnable, uint64_t wait, Thread *after);
void waits_note_wake(Fold *, Thread *);

/* Call the others only where `fold->waits` is set. `changes` is as fold.pyi says. False with an exception set. */
bool waits_start(Fold *, PyObject *changes);
/* Bring all states up to the present, before an event of the thread is folded. */
void waits_advance(Fold *, Thread *);
void waits_update_strand(Fold *, Strand *);

/* The strand is suspended, or is about to be. */
void waits_suspend(Fold *, Strand *, const Value *reason, uint64_t awaited, uint64_t timeout);
void waits_resume(Fold *, Strand *);
/* A future has its result, or a task has ended. */
void waits_wake(Fold *, uint64_t process, uint64_t awaited);
bool waits_is_end(const Value *reason);

void waits_open(Fold *, Frame *);
void waits_leave(Fold *, Frame *);
void waits_close(Fold *, Frame *);
