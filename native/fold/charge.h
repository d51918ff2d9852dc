/* What happens at every event: two readings make a delta, for the thread that ran between them. */
#pragma once
#include "quad.h"
#include "slices.h"

static inline Frame *top_of(const Strand *strand)
{
    return strand ? strand->stack.top : NULL;
}

static inline Thread *owner_of(Strand *strand)
{
    return (Thread *)((char *)(strand->beneath ? strand->beneath : strand) - offsetof(Thread, strand));
}

static inline Strand *running_strand(Thread *thread)
{
    return thread->task ? thread->task : &thread->strand;
}

/* A task runs on top of its thread's frames, so those go on counting. A greenlet runs in their place. */
static inline Frame *top_beneath(const Strand *strand)
{
    return strand->is_greenlet ? NULL : top_of(strand->beneath);
}

static inline Frame *thread_top(const Thread *thread)
{
    return unlikely(thread->is_aside) ? NULL : thread->strand.stack.top;
}

static inline Frame *newest_span(const Fold *fold)
{
    return fold->unfiled.used ? fold->unfiled.at[fold->unfiled.used - 1] : NULL;
}

static inline void thread_name(Thread *thread, const Event *event, int slot)
{
    if (slot != NO_SLOT && event->values[slot].size)
        thread_rename(thread, &event->values[slot]);
}

static inline void add_delta(const Fold *fold, uint64_t *sums, const Delta *delta)
{
    for_each_quad (m, fold)
        quad_add(sums, m, QUAD_AT(delta->of, m));
}

static inline Py_ALWAYS_INLINE void source_read(const Fold *fold, Source *source, const Step *step,
                                                const Event *event, Delta *restrict delta)
{
    const int *slots = step->counters;
    const Value *values = event->values;
    uint64_t *last = source->last;
    bool is_usual = step->has_all_counters && source->has_begun && source->known == fold->counters &&
                    source->stream == event->stream_index && source->gaps == event->gaps;
    /* The top bit is set in a counter that was not read, and in a step back. */
    Pair bits = {0};
    if (likely(is_usual)) {
        for_each_quad (m, fold) {
            Quad kept = QUAD_AT(fold->kept, m);
            Quad now = {
                (Pair){m == TIME ? (uint64_t)fold->now : values[slots[m]].u, values[slots[m + 1]].u} & kept.low,
                (Pair){values[slots[m + 2]].u, values[slots[m + 3]].u} & kept.high,
            };
            Quad more = QUAD_AT(delta->of, m) = quad_minus(now, QUAD_AT(last, m));
            bits |= now.low | now.high | more.low | more.high;
        }
    }
    if (unlikely(!is_usual || (bits[0] | bits[1]) >> 63)) {
        source_read_slowly(fold, source, step, event, delta);
        return;
    }
    delta->begin = last[TIME];
    delta->end = fold->now;
    add_delta(fold, last, delta);
    delta->counted = fold->counters | BIT(TIME);
    delta->doubts = (Doubts){0};
}

static inline Py_ALWAYS_INLINE void thread_charge(Fold *fold, Thread *thread, Delta *delta)
{
    /* What another stream lost may have been this thread's. */
    if (unlikely(thread->last_seen < fold->lost_until && thread->last_seen < fold->now))
        doubt(&delta->doubts, LOST, UINT64_MAX);
    thread->last_seen = fold->now;
    thread->counted |= delta->counted;
    if (unlikely(fold->buckets))
        timeline_charge_thread(fold, thread, delta);

    Frame *of_thread = thread_top(thread), *of_task = top_of(thread->task);
    Frame *top = of_task ? of_task : of_thread;
    add_delta(fold, unlikely(thread->is_aside) ? thread->aside : thread->strand.spent, delta);
    if (thread->task)
        add_delta(fold, thread->task->spent, delta);
    if (unlikely(thread->serving)) {
        thread->has_served = true;
        add_delta(fold, thread->served, delta);
        doubts_add(&thread->served_doubts, &delta->doubts);
    }
    if (!top)
        add_delta(fold, unlikely(thread->serving) ? thread->served_bare : thread->outside, delta);
    if (unlikely(delta->doubts.any)) {
        thread->losses += delta->doubts.of[LOST] != 0;
        doubts_add(&thread->doubts, &delta->doubts);
        frame_doubt(of_thread, &delta->doubts);
        frame_doubt(of_task, &delta->doubts);
        if (top)
            top->node->inexact |= delta->doubts.any;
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
