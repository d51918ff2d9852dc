/* One column of a table, in Arrow's memory layout. */
#pragma once
#include "buffer.h"
#include "output.h"

typedef struct Column {
    Kind kind;               /* INTEGER, FLOAT, STRING, ARRAY or STRUCT */
    bool is_blob;            /* It is a STRING column whose bytes need not be UTF-8. */
    size_t width;            /* the bytes that each row takes in `rows` */
    size_t length, capacity; /* in rows */
    Block rows;              /* For each row, a number. In a STRING or an ARRAY, the offset where its content ends. */
    Block validity;          /* A bit for each row, 0 for null. It is empty until the first null. Unused bits are 1. */
    Block text;              /* the content of a STRING column */
    size_t text_size;
    size_t text_per_row;        /* the average in the last batch, rounded up */
    Block next_rows, next_text; /* memory that is being made ready for the next batch */
    size_t child_count;
    struct Column *children; /* a STRUCT's members, or the one column with an ARRAY's items */
} Column;

/* What all the columns of one batch share. */
typedef struct {
    size_t volume; /* the bytes of text and the items of arrays that have been added */
    Output scratch;
} Batch;

/* Unless a comment says otherwise, a function that returns `bool` returns false if memory ran out. */

/* Give a column its children, from a tuple of Shape (trace/arrow.py). Returns -1 with an exception set on failure. */
int column_make_children(Column *, PyObject *shapes);
void column_free(Column *);

/* Allocate the memory of the next batch. `next_text` gets the size that the last batch suggests. */
bool column_prepare(Column *, size_t rows, size_t most_text);

/* Begin a batch in an empty column, with the memory from `column_prepare` if that is large enough. */
bool column_begin(Column *, size_t rows, size_t most_text);

/* Add nulls until the column has `length` rows. */
bool column_pad(Column *, size_t length);

/* Add any value as the given row, with nulls in the rows that were skipped. */
bool column_put_value(Column *, Batch *, size_t row, const Field *, const Value *);

/* A list with a tuple for each child: length, validity, rows, text and children. The children are left empty. */
PyObject *column_export_children(Column *, size_t length, PyTypeObject *buffer_type);

/* The functions below do not check that there is room. */

/* Add a number. It always stores 8 bytes. If the column is narrower, the next row overwrites the extra bytes. */
static inline void column_put_number(Column *column, uint64_t word)
{
    memcpy(column->rows.bytes + column->length++ * column->width, &word, sizeof word);
}

/* Add a row to a STRING or an ARRAY, whose content ends at `offset`. */
static inline void column_put_offset(Column *column, size_t offset)
{
    ((int32_t *)column->rows.bytes)[++column->length] = offset;
}
