/* How often each value occurred, in bounded memory: exactly while the values are few, then within 0.8%. */
#include "fold.h"

enum { MAX_EXACT = 256, KEPT_BITS = 7 };

/* The middle of the values that share the leading bits. */
static inline uint64_t rounded(uint64_t value)
{
    if (value < 1 << KEPT_BITS)
        return value;
    int dropped = 64 - __builtin_clzll(value) - KEPT_BITS;
    return (value >> dropped << dropped) | UINT64_C(1) << (dropped - 1);
}

static inline void insert(Distribution *to, uint64_t value, uint64_t count)
{
    if (to->is_rounded)
        value = rounded(value);
    for (size_t at = value * 0x9e3779b97f4a7c15 >> (64 - __builtin_ctz(to->size));; at++) {
        Bin *bin = &to->bins[at & (to->size - 1)];
        if (!bin->count) {
            bin->value = value;
            to->used++;
        }
        if (bin->value == value) {
            bin->count += count;
            return;
        }
    }
}

static void rebuild(Fold *fold, Distribution *old, uint32_t size, bool is_rounded)
{
    Distribution new = {allocate(fold, size * sizeof(Bin)), size, 0, is_rounded};
    for (uint32_t at = 0; at < old->size; at++)
        if (old->bins[at].count)
            insert(&new, old->bins[at].value, old->bins[at].count);
    release(fold, old->bins);
    *old = new;
}

void distribution_add(Fold *fold, Distribution *to, uint64_t value)
{
    if (4 * to->used >= 3 * to->size)
        rebuild(fold, to, to->size ? 2 * to->size : 2, to->is_rounded);
    insert(to, value, 1);
    if (to->used > MAX_EXACT && !to->is_rounded)
        rebuild(fold, to, to->size, true);
}
