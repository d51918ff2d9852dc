/* An array that grows as it is written, and reads as zero elsewhere. One that is all zero takes no memory. */
#pragma once
#include "fold.h"

typedef struct {
    char *bytes;
    size_t size; /* of the mapping */
} Column;

void column_grow(Fold *, Column *, size_t size);
void column_free(Column *);
PyObject *column_type_new(void);
/* Give the first `size` bytes to a Python buffer of that type, or None if the column was never written. */
PyObject *column_export(Column *, size_t size, PyObject *type);

static inline Py_ALWAYS_INLINE void column_put(Fold *fold, Column *column, size_t width, size_t row, uint64_t value)
{
    if (unlikely((row + 1) * width > column->size)) {
        if (!value)
            return;
        column_grow(fold, column, (row + 1) * width);
    }
    if (width == 8)
        ((uint64_t *)column->bytes)[row] = value;
    else if (width == 4)
        ((uint32_t *)column->bytes)[row] = value;
    else
        ((uint8_t *)column->bytes)[row] = value;
}

static inline Py_ALWAYS_INLINE uint64_t column_get(const Column *column, size_t width, size_t row)
{
    if ((row + 1) * width > column->size)
        return 0;
    if (width == 8)
        return ((uint64_t *)column->bytes)[row];
    return width == 4 ? ((uint32_t *)column->bytes)[row] : ((uint8_t *)column->bytes)[row];
}
