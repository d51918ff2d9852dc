/* Subtract the last reading of a thread's or a CPU's counters from an event's, which gives a delta. */
#pragma once
#include "quad.h"

void source_read_slowly(const Fold *, Source *, const Step *, const Event *, Delta *);

static inline Py_ALWAYS_INLINE void source_read(const Fold *fold, Source *source, const Step *step,
                                                const Event *event, Delta *restrict delta)
{
    const int *slots = step->counters;
    const Value *values = event->values;
    uint64_t *last = source->last;
    bool is_usual = step->has_all_counters && source->has_begun && source->known == fold->counters &&
                    source->stream == event->stream_index && source->gaps == event->gaps;
    /* A counter that was not read has its top bit set, and so has the difference if a counter went backwards. */
    Pair bits = {0};
    if (likely(is_usual)) {
        for_each_quad (m, fold) {
            Quad kept = QUAD_AT(fold->measure_mask, m);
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
    delta->marks = (Marks){0};
}
