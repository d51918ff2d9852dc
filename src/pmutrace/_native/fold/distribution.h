/* How often each value occurred, in bounded memory: exactly while the values are few, then within 0.8%. */
#pragma once
#include "fold.h"

enum { KEPT_BITS = 7, ALWAYS_EXACT = 1 << KEPT_BITS };

/* The values that share their leading bits share a bucket. */
static inline uint32_t bucket_of_value(uint64_t value)
{
    int dropped = 64 - KEPT_BITS - __builtin_clzll(value | (ALWAYS_EXACT - 1));
    return (dropped << (KEPT_BITS - 1)) + (value >> dropped);
}

static inline void distribution_add(Fold *fold, Distribution *to, uint64_t value)
{
    uint32_t at = bucket_of_value(value) - to->lowest;
    if (unlikely(at >= to->length || (value >= ALWAYS_EXACT && !to->is_rounded)))
        distribution_add_slowly(fold, to, value);
    else
        to->counts[at]++;
}
