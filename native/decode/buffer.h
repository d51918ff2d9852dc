/* Memory that is filled here and then owned by Arrow. */
#pragma once
#include "values.h"

typedef struct {
    char *bytes;
    size_t capacity; /* SLACK more bytes can be written */
} Block;

/* Make room for `size` bytes, keeping the first `used`. */
bool block_grow(Block *, size_t used, size_t size);
void block_free(Block *);

/* Turn a block's first bytes into a Buffer, or into None if it was never grown. The block is left empty. */
PyObject *block_export(Block *, size_t used, PyTypeObject *buffer_type);

static inline bool block_reserve(Block *block, size_t used, size_t more)
{
    return likely(block->bytes && used + more <= block->capacity) ||
           block_grow(block, used, (used + more) * 2);
}
