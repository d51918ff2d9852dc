/* Blocks of memory that the decoder fills and then gives to Arrow. */
#pragma once
#include "values.h"

#define HUGE_PAGE ((size_t)2 << 20)

typedef struct {
    char *bytes;
    size_t capacity; /* Another SLACK bytes after these can be written too. */
} Block;

/* Make room for `size` bytes, and keep the first `used` bytes. The block moves. Returns false if memory ran out. */
bool block_grow(Block *, size_t used, size_t size);
void block_free(Block *);

/* Give a block's first `used` bytes to a new Buffer, and leave the block empty. Returns None for an empty block. */
PyObject *block_export(Block *, size_t used, PyTypeObject *buffer_type);

/* Make room for `more` bytes after the first `used`. */
static inline bool block_reserve(Block *block, size_t used, size_t more)
{
    return likely(block->bytes && used + more <= block->capacity) || block_grow(block, used, (used + more) * 2);
}
