/* Join a capture's kernel, native and Python frames into one stack. */
#pragma once
#include "lookup.h"

/* Returns the number of words, or -1 with an exception set. */
int merge_stack(Builder *, const Capture *, uint64_t *words);
