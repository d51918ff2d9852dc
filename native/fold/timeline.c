/* Amounts per bucket of time, in a fixed number of buckets that widen as the trace goes on.
 *
 * Widths are powers of two and edges are their multiples, so the timelines of two folds can be joined.
 */
#include "charge.h"

static inline size_t series_count(const Fold *fold)
{
    return fold->measures + EXTRA_SERIES;
}

static inline uint64_t bucket_of(const Fold *fold, int64_t time)
{
    return (uint64_t)(time >> fold->shift) - (uint64_t)(fold->first >> fold->shift);
}

size_t timeline_length(const Fold *fold)
{
    return fold->buckets && fold->events ? bucket_of(fold, fold->now) + 1 : 0;
}

/* Widen the buckets until the present is in one. */
void timeline_reach(Fold *fold)
{
    size_t count = series_count(fold);
    for (; bucket_of(fold, fold->now) >= (uint64_t)fold->buckets; fold->shift++) {
        int odd = fold->first >> fold->shift & 1;
        for (Lane *lane = fold->lanes; lane; lane = lane->next)
            for (int bucket = 1; bucket < fold->buckets; bucket++)
                for (size_t series = 0; series < count; series++) {
                    double amount = lane->amounts[bucket * count + series];
                    lane->amounts[bucket * count + series] = 0;
                    lane->amounts[(bucket + odd) / 2 * count + series] += amount;
                }
    }
}

Lane *lane_new(Fold *fold)
{
    Lane *lane = allocate(fold, sizeof(Lane) + fold->buckets * series_count(fold) * sizeof(double));
    lane->next = fold->lanes;
    return fold->lanes = lane;
}

Lane *lane_of(Fold *fold, Thread *thread)
{
    if (thread->lane)
        return thread->lane;
    if (fold->lane_count++ < MAX_LANES)
        return thread->lane = lane_new(fold);
    if (!fold->shared_lane)
        fold->shared_lane = lane_new(fold);
    return thread->lane = fold->shared_lane;
}

/* Spread an amount evenly over a time that has passed. */
void lane_add(const Fold *fold, Lane *lane, int series, int64_t begin, int64_t end, double amount)
{
    if (amount == 0)
        return;
    size_t count = series_count(fold);
    begin = Py_MIN(Py_MAX(begin, fold->first), end);
    uint64_t first = bucket_of(fold, begin), last = bucket_of(fold, end);
    double *amounts = lane->amounts + series;
    if (first == last) {
        amounts[first * count] += amount;
        return;
    }
    uint64_t width = UINT64_C(1) << fold->shift;
    double rate = amount / time_between(begin, end);
    amounts[first * count] += rate * (width - (begin & (width - 1)));
    for (uint64_t bucket = first + 1; bucket < last; bucket++)
        amounts[bucket * count] += rate * width;
    amounts[last * count] += rate * (end & (width - 1));
}

void lane_charge_thread(Fold *fold, Thread *thread, const Delta *delta)
{
    if (!thread->is_in_scope || thread->tid == 0)
        return;
    Lane *lane = lane_of(fold, thread);
    lane_charge(fold, lane, delta);
    if (top_of(&thread->strand) || top_of(thread->task))
        lane_add(fold, lane, TIME, fold->now - delta->of[TIME], fold->now, delta->of[TIME]);
}

void lane_charge(const Fold *fold, Lane *lane, const Delta *delta)
{
    for (int m = FIRST_COUNTER; m < fold->measures; m++)
        lane_add(fold, lane, m, delta->begin, delta->end, delta->of[m]);
    if (delta->doubts.any)
        lane_add(fold, lane, fold->measures + INEXACT_SERIES, delta->begin, delta->end, 1);
    lane_add(fold, lane, fold->measures + EVENTS_SERIES, delta->end, delta->end, 1);
}
