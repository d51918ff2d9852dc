/* What happens at every event: two readings make a delta, for the thread that ran between them. */
#pragma once
#include "fold.h"

static inline Frame *top_of(const Strand *strand)
{
    return strand && strand->stack.used ? strand->stack.at[strand->stack.used - 1] : NULL;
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

static inline Py_ALWAYS_INLINE void source_read(const Fold *fold, Source *source, const Step *step,
                                                const Event *event, Delta *restrict delta)
{
    int measures = fold->measures;
    const int *slots = step->counters;
    uint64_t *restrict last = source->last;
    bool is_usual = step->has_all_counters && source->has_begun && source->known == fold->counters &&
                    source->stream == event->stream_index && source->gaps == event->gaps;
    /* The top bit is set in a counter that was not read, and in a step back. */
    uint64_t bits = 0;
    for (int m = FIRST_COUNTER; is_usual && m < measures; m++) {
        uint64_t value = event->values[slots[m]].u;
        bits |= value | (delta->of[m] = value - last[m]);
    }
    if (unlikely(!is_usual || bits >> 63)) {
        source_read_slowly(fold, source, step, event, delta);
        return;
    }
    for (int m = FIRST_COUNTER; m < measures; m++)
        last[m] += delta->of[m];
    delta->begin = source->timestamp;
    delta->end = source->timestamp = fold->now;
    delta->of[TIME] = time_between(delta->begin, delta->end);
    delta->counted = fold->counters | BIT(TIME);
    delta->doubts = (Doubts){0};
}

static inline void add_delta(uint64_t *restrict sums, const Delta *delta, int measures)
{
    for (int m = TIME; m < measures; m++)
        sums[m] += delta->of[m];
}

static inline Py_ALWAYS_INLINE void thread_charge(Fold *fold, Thread *thread, Delta *delta)
{
    int measures = fold->measures;
    /* What another stream lost may have been this thread's. */
    if (unlikely(thread->last_seen < fold->lost_until && thread->last_seen < fold->now))
        doubt(&delta->doubts, LOST, UINT64_MAX);
    thread->last_seen = fold->now;
    thread->counted |= delta->counted;
    if (unlikely(fold->buckets))
        lane_charge_thread(fold, thread, delta);

    /* A task runs on top of its thread's frames, so those go on counting. */
    Frame *of_thread = top_of(&thread->strand), *of_task = top_of(thread->task);
    Frame *top = of_task ? of_task : of_thread;
    add_delta(thread->strand.spent, delta, measures);
    if (thread->task)
        add_delta(thread->task->spent, delta, measures);
    if (unlikely(delta->doubts.any)) {
        thread->losses += delta->doubts.of[LOST] != 0;
        doubts_add(&thread->doubts, &delta->doubts);
        if (of_thread)
            doubts_add(&of_thread->doubts, &delta->doubts);
        if (top) {
            doubts_add(&top->doubts, &delta->doubts);
            top->node->inexact |= delta->doubts.any;
        }
    }
    if (!top || !top->row)
        return;
    Cell *restrict cells = top->row->cells;
    top->row->counted |= delta->counted;
    for (int m = TIME; m < measures; m++)
        cells[m].own += delta->of[m];
    if (fold->wants_tree)
        add_delta(top->node->own, delta, measures);
}
