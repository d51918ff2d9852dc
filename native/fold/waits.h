/* Split the time in which nothing ran for a span or call by what it waited for.
 *
 * The fold of the kernel's trace lists when each thread's state changed. The fold of a program's trace replays those
 * lists along with its own events. Each thread or task is in one state at a time. A frame has its own thread or task,
 * and maybe helpers that work for it. Of all their states, the frame is in the one that comes first in WaitState. So no
 * time counts twice.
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
void waits_update_stack(Fold *, CallStack *);

/* A task or a greenlet is suspended, or is about to be. */
void waits_suspend(Fold *, CallStack *, const Value *reason, uint64_t awaited, uint64_t timeout);
void waits_resume(Fold *, CallStack *);
/* A future has its result, or a task has ended. */
void waits_wake(Fold *, uint64_t process, uint64_t awaited);
bool waits_is_end(const Value *reason);

void waits_open(Fold *, Frame *);
void waits_leave(Fold *, Frame *);
void waits_close(Fold *, Frame *);
