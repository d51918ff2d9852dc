/* Find out whether a generator can be suspended while a span is open. */
#pragma once
#include "agent.h"

/* Call this from a span's `__enter__`. Returns true if the `with` block that is being entered has a `yield` in it.
 *
 * If the span is entered by another context manager, the answer is for the block that uses that context manager.
 * If a generator enters a span without a `with` statement, the end is not known, and the answer is true.
 */
bool generator_yields_in_block(void);
