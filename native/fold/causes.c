/* Link spawned work to the frames that were open, and sum what is run for them. */
#include "causes.h"
#include "map.h"
#include "memory.h"
#include "quad.h"
#include "slices.h"

enum { CONTEXT_JOB, POOL_JOB, THREAD_JOB }; /* as in trace/vocabulary.py */

/* Where something was spawned. Its id is an address, so the record lasts until that is used again. */
typedef struct {
    Cause *cause;
    const Thread *thread;
    uint64_t task_id;
} Origin;

void cause_set(Fold *fold, Cause **place, Cause *cause)
{
    Cause *old = *place;
    if ((*place = cause))
        cause->references++;
    while (old && !--old->references) {
        Cause *parent = old->parent;
        release(fold, old);
        old = parent;
    }
}

Cause *cause_live(Fold *fold, Cause **place)
{
    while (*place && !(*place)->frame)
        cause_set(fold, place, (*place)->parent);
    return *place;
}

Cause *cause_of_stack(Fold *fold, CallStack *stack)
{
    return cause_live(fold, stack->job ? &stack->job->cause : &stack->origin);
}

static void give_cause(Fold *fold, Frame *frame, Cause *parent)
{
    Cause *cause = allocate(fold, sizeof(Cause) + fold->width * sizeof(uint64_t));
    cause->frame = frame;
    cause_set(fold, &cause->parent, parent);
    cause_set(fold, &frame->cause, cause);
    if (frame->row)
        frame->row->causes++;
    if (fold->waits)
        waits_settle(fold, cause);
}

/* The cause for work that is spawned now. Open frames that have no cause get one. */
static Cause *cause_here(Fold *fold, CallStack *stack)
{
    size_t floor = stack->job ? stack->job->depth : 0, depth = stack->depth;
    Frame *frame = top_of(stack), *lowest = NULL;
    for (; depth > floor && !frame->cause; depth--, frame = frame->below)
        lowest = frame;
    Cause *cause = depth > floor ? frame->cause : cause_of_stack(fold, stack);
    if (!cause && stack->thread_stack && !stack->job)
        cause = stack->is_greenlet ? cause_of_stack(fold, stack->thread_stack) : cause_here(fold, stack->thread_stack);
    for (frame = lowest; frame; frame = frame->above) {
        give_cause(fold, frame, cause);
        cause = frame->cause;
    }
    return cause;
}

void cause_spawn(Fold *fold, Thread *thread, uint64_t id)
{
    CallStack *stack = running_stack(thread);
    Origin *origin = map_get(&fold->origins_by_id, stack->process, id);
    if (!origin)
        map_put(fold, &fold->origins_by_id, stack->process, id, origin = allocate(fold, sizeof(Origin)));
    cause_set(fold, &origin->cause, cause_here(fold, stack));
    origin->thread = thread;
    origin->task_id = stack->task_id;
}

void cause_adopt(Fold *fold, CallStack *task)
{
    Origin *origin = map_get(&fold->origins_by_id, task->process, task->task_id);
    cause_set(fold, &task->origin, origin ? cause_live(fold, &origin->cause) : NULL);
}

static void job_pop(Fold *fold, CallStack *stack)
{
    Job *job = stack->job;
    stack->job = job->outer;
    cause_set(fold, &job->cause, NULL);
    release(fold, job);
}

void job_begin(Fold *fold, Thread *thread, uint64_t id, int kind)
{
    CallStack *stack = running_stack(thread);
    Origin *origin = map_get(&fold->origins_by_id, stack->process, id);
    bool is_own = origin && origin->thread == thread && origin->task_id == stack->task_id;
    if (kind == CONTEXT_JOB && (!origin || is_own))
        return;
    cause_flush(fold, thread);
    Job *job = allocate(fold, sizeof(Job));
    *job = (Job){.id = id, .is_whole_thread = kind == THREAD_JOB, .depth = stack->depth};
    cause_set(fold, &job->cause, origin ? cause_live(fold, &origin->cause) : NULL);
    /* A thread that takes jobs belongs to a pool. It no longer works for the frame that happened to start it. */
    if (stack->job && stack->job->is_whole_thread)
        job_pop(fold, stack);
    else if (kind == CONTEXT_JOB && !job->cause)
        cause_set(fold, &job->cause, cause_of_stack(fold, stack));
    job->outer = stack->job;
    stack->job = job;
    cause_choose(fold, thread);
}

void job_end(Fold *fold, Thread *thread, uint64_t id)
{
    CallStack *stack = running_stack(thread);
    Job *job = stack->job;
    while (job && job->id != id)
        job = job->outer;
    if (!job)
        return;
    cause_flush(fold, thread);
    for (Job *outer = job->outer; stack->job != outer;)
        job_pop(fold, stack);
    cause_choose(fold, thread);
}

void cause_forget(Fold *fold, CallStack *stack)
{
    while (stack->job)
        job_pop(fold, stack);
    cause_set(fold, &stack->origin, NULL);
}

static void stamp_frames(const Frame *frame, uint64_t stamp)
{
    for (; frame; frame = frame->below) {
        if (frame->row)
            frame->row->stamp = stamp;
        if (frame->cause)
            frame->cause->stamp = stamp;
    }
}

/* The frames and rows that are open in the thread itself have these counts in their totals already. They get a new
 * stamp, and all that has the stamp is skipped. */
void cause_flush(Fold *fold, Thread *thread)
{
    if (!thread->has_pending)
        return;
    uint64_t stamp = ++fold->stamp;
    Cause *cause = cause_live(fold, &thread->works_for);
    if (cause) {
        stamp_frames(top_of(thread->task), stamp);
        stamp_frames(thread_top(thread), stamp);
    } else {
        add_sums(fold, thread->outside, thread->pending_outside);
    }
    for (; cause; cause = cause_live(fold, &cause->parent)) {
        Row *row = cause->frame->row;
        if (cause->stamp == stamp)
            continue;
        add_sums(fold, cause->extra, thread->pending);
        if (row)
            marks_merge(&row->caused_marks, &thread->pending_marks);
        for (int reason = 0; unlikely(thread->pending_marks.any) && fold->slices && reason < REASONS; reason++)
            slice_mark_caused(fold, cause->frame, reason, thread->pending_marks.of[reason]);
        if (row && row->stamp != stamp) {
            row->stamp = stamp;
            add_sums(fold, row->extra, thread->pending);
        }
    }
    memset(thread->pending, 0, fold->width * sizeof(uint64_t));
    memset(thread->pending_outside, 0, fold->width * sizeof(uint64_t));
    thread->pending_marks = (Marks){0};
    thread->has_pending = false;
}

void cause_choose(Fold *fold, Thread *thread)
{
    Cause *cause = thread->task ? cause_of_stack(fold, thread->task) : NULL;
    cause_set(fold, &thread->works_for, cause ? cause : cause_of_stack(fold, &thread->stack));
    if (thread->works_for && !thread->is_helper) {
        thread->is_helper = true;
        thread->next_helper = fold->helpers;
        fold->helpers = thread;
    }
    if (fold->waits)
        waits_update(fold, thread);
}

/* The parent of the first slice in spawned work is the slice that spawned it. */
void cause_open(Fold *fold, Frame *frame)
{
    CallStack *stack = frame->stack;
    bool is_first = stack->depth == (stack->job ? stack->job->depth : 0) + 1;
    Cause *cause = is_first ? cause_of_stack(fold, stack) : NULL;
    if (!cause || !cause->frame->slice_id)
        return;
    if (frame->slice)
        slice_set_parent(fold, frame, cause->frame);
    else
        frame->slice_id = cause->frame->slice_id;
}

static bool works_for(Fold *fold, Thread *thread, const Cause *wanted)
{
    Cause *cause = cause_live(fold, &thread->works_for);
    while (cause && cause != wanted)
        cause = cause_live(fold, &cause->parent);
    return cause != NULL;
}

void cause_mark_incomplete(Fold *fold, Frame *frame, int reason)
{
    if (frame->row)
        frame->row->caused_reasons |= BIT(reason);
    if (fold->slices)
        slice_mark_caused(fold, frame, reason, UINT64_MAX);
}

/* What another thread has counted since its last event cannot be known. */
void cause_close(Fold *fold, Frame *frame)
{
    Cause *cause = frame->cause;
    for (Thread **link = &fold->helpers, *thread; cause->references > 1 && (thread = *link);) {
        if (works_for(fold, thread, cause)) {
            cause_flush(fold, thread);
            if (thread != owner_of(frame->stack))
                cause_mark_incomplete(fold, frame, STILL_RUNNING);
        }
        if (thread->works_for) {
            link = &thread->next_helper;
        } else {
            cause_flush(fold, thread);
            thread->is_helper = false;
            *link = thread->next_helper;
        }
    }
    if (fold->slices) {
        add_sums(fold, cause->extra, frame->sums);
        slice_set_caused(fold, frame, cause->extra);
    }
    if (frame->row)
        frame->row->causes--;
    cause->frame = NULL;
    cause_set(fold, &frame->cause, NULL);
}
