/* Link spawned work to the frames that were open, and sum what is run for them. */
#include "causes.h"
#include "charge.h"
#include "map.h"

enum { CONTEXT_JOB, POOL_JOB, THREAD_JOB }; /* as in trace/vocabulary.py */

/* Where something was spawned. It lasts until the address is used again. */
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

Cause *cause_of_strand(Fold *fold, Strand *strand)
{
    return cause_live(fold, strand->job ? &strand->job->cause : &strand->origin);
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

/* The cause of what the strand spawns now. */
static Cause *cause_here(Fold *fold, Strand *strand)
{
    size_t floor = strand->job ? strand->job->depth : 0, depth = strand->stack.used;
    Frame *frame = top_of(strand), *lowest = NULL;
    for (; depth > floor && !frame->cause; depth--, frame = frame->below)
        lowest = frame;
    Cause *cause = depth > floor ? frame->cause : cause_of_strand(fold, strand);
    if (!cause && strand->beneath && !strand->job)
        cause = strand->is_greenlet ? cause_of_strand(fold, strand->beneath) : cause_here(fold, strand->beneath);
    for (frame = lowest; frame; frame = frame->above) {
        give_cause(fold, frame, cause);
        cause = frame->cause;
    }
    return cause;
}

void cause_spawn(Fold *fold, Thread *thread, uint64_t id)
{
    Strand *strand = running_strand(thread);
    Origin *origin = map_get(&fold->origins_by_id, strand->process, id);
    if (!origin)
        map_put(fold, &fold->origins_by_id, strand->process, id, origin = allocate(fold, sizeof(Origin)));
    cause_set(fold, &origin->cause, cause_here(fold, strand));
    origin->thread = thread;
    origin->task_id = strand->task_id;
}

void cause_adopt(Fold *fold, Strand *task)
{
    Origin *origin = map_get(&fold->origins_by_id, task->process, task->task_id);
    cause_set(fold, &task->origin, origin ? cause_live(fold, &origin->cause) : NULL);
}

static void job_pop(Fold *fold, Strand *strand)
{
    Job *job = strand->job;
    strand->job = job->outer;
    cause_set(fold, &job->cause, NULL);
    release(fold, job);
}

void job_begin(Fold *fold, Thread *thread, uint64_t id, int kind)
{
    Strand *strand = running_strand(thread);
    Origin *origin = map_get(&fold->origins_by_id, strand->process, id);
    bool is_own = origin && origin->thread == thread && origin->task_id == strand->task_id;
    if (kind == CONTEXT_JOB && (!origin || is_own))
        return;
    served_flush(fold, thread);
    Job *job = allocate(fold, sizeof(Job));
    *job = (Job){.id = id, .is_whole_thread = kind == THREAD_JOB, .depth = strand->stack.used};
    cause_set(fold, &job->cause, origin ? cause_live(fold, &origin->cause) : NULL);
    /* A thread that takes work from others is a pool's, and no longer works for whoever happened to start it. */
    if (strand->job && strand->job->is_whole_thread)
        job_pop(fold, strand);
    else if (kind == CONTEXT_JOB && !job->cause)
        cause_set(fold, &job->cause, cause_of_strand(fold, strand));
    job->outer = strand->job;
    strand->job = job;
    served_choose(fold, thread);
}

void job_end(Fold *fold, Thread *thread, uint64_t id)
{
    Strand *strand = running_strand(thread);
    Job *job = strand->job;
    while (job && job->id != id)
        job = job->outer;
    if (!job)
        return;
    served_flush(fold, thread);
    for (Job *outer = job->outer; strand->job != outer;)
        job_pop(fold, strand);
    served_choose(fold, thread);
}

void cause_forget(Fold *fold, Strand *strand)
{
    while (strand->job)
        job_pop(fold, strand);
    cause_set(fold, &strand->origin, NULL);
}

static void add_sums(const Fold *fold, uint64_t *to, const uint64_t *more)
{
    for_each_quad (m, fold)
        quad_add(to, m, QUAD_AT(more, m));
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

/* The frames and rows that are open in the thread itself have these counts in their totals already. */
void served_flush(Fold *fold, Thread *thread)
{
    if (!thread->has_served)
        return;
    uint64_t stamp = ++fold->stamp;
    Cause *cause = cause_live(fold, &thread->serving);
    if (cause) {
        stamp_frames(top_of(thread->task), stamp);
        stamp_frames(thread_top(thread), stamp);
    } else {
        add_sums(fold, thread->outside, thread->served_bare);
    }
    for (; cause; cause = cause_live(fold, &cause->parent)) {
        Row *row = cause->frame->row;
        if (cause->stamp == stamp)
            continue;
        add_sums(fold, cause->extra, thread->served);
        if (row)
            doubts_add(&row->caused_doubts, &thread->served_doubts);
        for (int reason = 0; unlikely(thread->served_doubts.any) && fold->slices && reason < REASONS; reason++)
            slice_mark_caused(fold, cause->frame, reason, thread->served_doubts.of[reason]);
        if (row && row->stamp != stamp) {
            row->stamp = stamp;
            add_sums(fold, row->extra, thread->served);
        }
    }
    memset(thread->served, 0, fold->width * sizeof(uint64_t));
    memset(thread->served_bare, 0, fold->width * sizeof(uint64_t));
    thread->served_doubts = (Doubts){0};
    thread->has_served = false;
}

void served_choose(Fold *fold, Thread *thread)
{
    Cause *cause = thread->task ? cause_of_strand(fold, thread->task) : NULL;
    cause_set(fold, &thread->serving, cause ? cause : cause_of_strand(fold, &thread->strand));
    if (thread->serving && !thread->is_listed) {
        thread->is_listed = true;
        thread->next_serving = fold->serving;
        fold->serving = thread;
    }
    if (fold->waits)
        waits_update(fold, thread);
}

/* The first slice in spawned work has its parent where the work was spawned. */
void cause_open(Fold *fold, Frame *frame)
{
    Strand *strand = frame->strand;
    bool is_first = strand->stack.used == (strand->job ? strand->job->depth : 0) + 1;
    Cause *cause = is_first ? cause_of_strand(fold, strand) : NULL;
    if (!cause || !cause->frame->slice_id)
        return;
    if (frame->slice)
        slice_set_parent(fold, frame, cause->frame);
    else
        frame->slice_id = cause->frame->slice_id;
}

static bool serves(Fold *fold, Thread *thread, const Cause *wanted)
{
    Cause *cause = cause_live(fold, &thread->serving);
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
    for (Thread **link = &fold->serving, *thread; cause->references > 1 && (thread = *link);) {
        if (serves(fold, thread, cause)) {
            served_flush(fold, thread);
            if (thread != owner_of(frame->strand))
                cause_mark_incomplete(fold, frame, STILL_RUNNING);
        }
        if (thread->serving) {
            link = &thread->next_serving;
        } else {
            served_flush(fold, thread);
            thread->is_listed = false;
            *link = thread->next_serving;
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
