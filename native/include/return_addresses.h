/* Tell a stack's return addresses from its other words. analysis/stacks.py does the same. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* perf marks where a call chain passes from one mode to another with the highest addresses. */
static inline bool is_mode_mark(uint64_t word)
{
    return word >= (uint64_t)-4095;
}

/* Call it for each word, innermost first, with `seen` at 0. The first address in the kernel and the first in user
 * space are where the thread was. Python frames and marks are no addresses. */
static inline bool is_return_address(uint64_t word, unsigned *seen)
{
    unsigned side = word >> 32 == 0x80000000 ? 0 : 1u << (word >> 63), before = *seen;
    *seen |= side;
    return before & side;
}
