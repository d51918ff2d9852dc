/* Arithmetic on four measures at once. The usual trace has the time and three counters, which is one quad.
 *
 * An array that is indexed by measure has `fold->width` items, so that the measures from TIME on fill whole quads.
 * The padding after the last measure holds 0.
 */
#pragma once
#include "fold.h"

enum { QUAD = 4 };

typedef uint64_t Pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef struct {
    Pair low, high;
} __attribute__((may_alias)) Quad;

/* There is always a first quad. The condition says so, and the compiler then runs that one without a test. */
#define for_each_quad(m, fold) for (int m = TIME, width_ = (fold)->width; m == TIME || m < width_; m += QUAD)
#define QUAD_AT(array, m) (*(Quad *)&(array)[m])

static inline Quad quad_plus(Quad a, Quad b)
{
    return (Quad){a.low + b.low, a.high + b.high};
}

static inline Quad quad_minus(Quad a, Quad b)
{
    return (Quad){a.low - b.low, a.high - b.high};
}

static inline void quad_add(uint64_t *array, int m, Quad more)
{
    QUAD_AT(array, m) = quad_plus(QUAD_AT(array, m), more);
}

static inline void add_sums(const Fold *fold, uint64_t *to, const uint64_t *more)
{
    for_each_quad (m, fold)
        quad_add(to, m, QUAD_AT(more, m));
}

static inline void add_delta(const Fold *fold, uint64_t *sums, const Delta *delta)
{
    add_sums(fold, sums, delta->of);
}
