/* The core's own allocator. We avoid malloc, because the program may have replaced it or may be tracing it. */
#pragma once
#include "base/lock.h"

/* This lock is held across fork, so that the child gets consistent free lists. Take no other lock under it. */
extern struct lock memory_lock;

/* Returns zeroed memory whose page faults have been taken already, or NULL. */
void *memory_allocate(size_t size);
void memory_free(void *memory);
void *memory_copy(const void *source, size_t size);
