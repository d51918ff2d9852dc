/* Memory that a fold can free all at once, however it ends. */
#pragma once
#include "fold.h"

/* The memory is zeroed. If there is none, or the fold has 2 GiB already, this jumps to `escape`. */
void *allocate(Fold *, size_t size);
void release(Fold *, void *);
void release_all(Fold *);
