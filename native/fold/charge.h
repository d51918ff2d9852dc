/* Add a delta to a thread, and to the self count of the frame that ran. This happens at every event. */
#pragma once
#include "call_stack.h"
#include "quad.h"
#include "slices.h"
#include "timeline.h"

static inline Py_ALWAYS_INLINE void thread_charge(Fold *fold, Thread *thread, Delta *delta)
{
    /* The events that another stream lost may have been this thread's. */
    if (unlikely(thread->last_seen < fold->lost_until && thread->last_seen < fold->now))
        mark(&delta->marks, LOST, UINT64_MAX);
    thread->last_seen = fold->now;
    thread->counted |= delta->counted;
    if (unlikely(fold->buckets))
        timeline_charge_thread(fold, thread, delta);

    Frame *of_thread = thread_top(thread), *of_task = top_of(thread->task);
    Frame *top = of_task ? of_task : of_thread;
    add_delta(fold, unlikely(thread->runs_greenlet) ? thread->in_greenlets : thread->stack.spent, delta);
    if (thread->task)
        add_delta(fold, thread->task->spent, delta);
    if (unlikely(thread->works_for)) {
        thread->has_pending = true;
        add_delta(fold, thread->pending, delta);
        marks_merge(&thread->pending_marks, &delta->marks);
    }
    if (!top)
        add_delta(fold, unlikely(thread->works_for) ? thread->pending_outside : thread->outside, delta);
    if (unlikely(delta->marks.any)) {
        thread->losses += delta->marks.of[LOST] != 0;
        marks_merge(&thread->marks, &delta->marks);
        frame_mark(of_thread, &delta->marks);
        frame_mark(of_task, &delta->marks);
        if (top)
            top->node->inexact |= delta->marks.any;
    }
    if (unlikely(fold->slices) && top)
        slice_charge(fold, top, delta);
    if (!top || !top->row)
        return;
    top->row->counted |= delta->counted;
    add_delta(fold, top->row->own, delta);
    if (fold->wants_tree)
        add_delta(fold, top->node->own, delta);
}
