/* The core's own memory. It does not come from malloc, which the program may have replaced or may be tracing. */
#pragma once
#include "base/lock.h"

/* Held across fork, so that the child finds the lists whole. No other lock is taken under it. */
extern struct lock memory_lock;

/* Zeroed memory whose pages have been touched, or NULL. */
void *memory_allocate(size_t size);
void memory_free(void *memory);
void *memory_copy(const void *source, size_t size);
