/* Open and close the frames of a thread or a task. */
#pragma once
#include "fold.h"

/* With no row, the frame counts as a part of the one below it. */
Frame *frame_open(Fold *, CallStack *, RowKind, Row *, uint64_t identity, bool is_call);
void frame_close(Fold *, Frame *, bool is_finished);

/* A generator or a coroutine yields. The spans that it opened stay open, and it resumes below them. */
void frame_suspend(Fold *, Frame *);
/* False if no suspended frame has that identity. */
bool frame_resume(Fold *, CallStack *, uint64_t identity);

/* Mark a frame and all frames below it. The frame may be NULL. */
void frame_mark(Frame *, const Marks *);
/* Mark all measures of all frames. */
void stack_mark(CallStack *, int reason);

/* The task now runs on this thread, or the thread's frames have changed. */
void stack_rebase(Fold *, CallStack *task, CallStack *thread);
/* Close all frames as unfinished. */
void stack_close_all(Fold *, CallStack *);

/* The open span with this id, or NULL. */
Frame *span_of(Fold *, uint64_t process, uint64_t id);

static inline Frame *newest_span(const Fold *fold)
{
    return fold->new_spans.used ? fold->new_spans.at[fold->new_spans.used - 1] : NULL;
}
