/* How often each value occurred, in bounded memory: exactly while the values are few, then within 0.8%. */
#pragma once
#include "fold.h"

enum { KEPT_BITS = 7, ALWAYS_EXACT = 1 << KEPT_BITS };

void distribution_add_slowly(Fold *, Distribution *, uint64_t value);
/* Pairs of a value and its count, as bytes. `more` may be NULL. This frees the first distribution, to save memory. */
PyObject *distribution_pairs(Fold *, Distribution *, const Distribution *more);
PyObject *percentiles(PyObject *module, PyObject *args);

/* The values that share their leading bits share a bucket. */
static inline uint32_t bucket_of_value(uint64_t value)
{
    int dropped = 64 - KEPT_BITS - __builtin_clzll(value | (ALWAYS_EXACT - 1));
    return (dropped << (KEPT_BITS - 1)) + (value >> dropped);
}

/* Where the search for a value's bin begins. There must be bins. */
static inline size_t home_of_value(const Distribution *in, uint64_t value)
{
    return value * 0x9e3779b97f4a7c15 >> 32 & (in->size - 1);
}

static inline void distribution_add(Fold *fold, Distribution *to, uint64_t value)
{
    if (value < ALWAYS_EXACT || to->is_rounded) {
        uint32_t at = (value < ALWAYS_EXACT ? value : bucket_of_value(value)) - to->lowest;
        if (likely(at < to->length)) {
            to->counts[at]++;
            return;
        }
    } else if (likely(to->size) && to->bins[home_of_value(to, value)].value == value) {
        to->bins[home_of_value(to, value)].count++;
        return;
    }
    distribution_add_slowly(fold, to, value);
}
