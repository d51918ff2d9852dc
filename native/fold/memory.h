/* Memory that a fold can free all at once, however it ends. */
#pragma once
#include "fold.h"

/* The memory is zeroed. If there is none, or the fold has 2 GiB already, this jumps to `escape`. */
void *allocate(Fold *, size_t size);
/* Move an array of `*size` items, which may be NULL, to one that is twice as large. */
void *doubled(Fold *, void *items, size_t *size, size_t item_size);
void release(Fold *, void *);
void release_all(Fold *);
