/* Arithmetic on four measures at once. The time and three counters, which is the usual trace, take one step.
 *
 * An array that is indexed by measure has a fold's `width`, so that the measures from TIME on are whole quads.
 * The places past the last measure hold 0.
 */
#pragma once
#include "fold.h"

typedef uint64_t Pair __attribute__((vector_size(16), aligned(8), may_alias));
typedef struct {
    Pair low, high;
} __attribute__((may_alias)) Quad;

/* There is always a first one, which the compiler can then run without a test. */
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
