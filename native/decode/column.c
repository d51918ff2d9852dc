/* One column of a table, in Arrow's memory layout. */
#include "column.h"

static bool has_offsets(const Column *column)
{
    return column->kind == STRING || column->kind == ARRAY;
}

static size_t rows_size(const Column *column, size_t rows)
{
    /* Offsets start with an extra 0. */
    return (rows + has_offsets(column)) * column->width;
}

static bool grow_validity(Column *column, size_t old_capacity)
{
    size_t used = column->validity.bytes ? old_capacity / 8 + 1 : 0, size = column->capacity / 8 + 1;
    if (!block_grow(&column->validity, used, size))
        return false;
    memset(column->validity.bytes + used, 0xFF, size - used);
    return true;
}

static bool grow(Column *column, size_t capacity)
{
    size_t old_capacity = column->capacity;
    bool is_new = !column->rows.bytes;
    if (!block_grow(&column->rows, is_new ? 0 : rows_size(column, column->length), rows_size(column, capacity)))
        return false;
    if (is_new && has_offsets(column))
        *(int32_t *)column->rows.bytes = 0;
    column->capacity = capacity;
    return !column->validity.bytes || grow_validity(column, old_capacity);
}

bool column_prepare(Column *column, size_t rows, size_t most_text)
{
    if (!column->next_rows.bytes || column->next_rows.capacity < rows_size(column, rows))
        if (!block_grow(&column->next_rows, 0, rows_size(column, rows)))
            return false;
    if (column->kind != STRING || column->next_text.bytes)
        return true;
    return block_grow(&column->next_text, 0, Py_MIN(column->text_per_row * rows, most_text));
}

bool column_begin(Column *column, size_t rows, size_t most_text)
{
    if (!column_prepare(column, rows, most_text))
        return false;
    block_free(&column->rows);
    block_free(&column->text);
    block_free(&column->validity);
    column->rows = column->next_rows;
    column->text = column->next_text;
    column->next_rows = column->next_text = (Block){0};
    column->capacity = rows;
    if (has_offsets(column))
        *(int32_t *)column->rows.bytes = 0;
    return true;
}

bool column_pad(Column *column, size_t length)
{
    if ((length > column->capacity || !column->rows.bytes) && !grow(column, length * 2))
        return false;
    if (column->length >= length)
        return true;
    if (!column->validity.bytes && !grow_validity(column, 0))
        return false;
    for (size_t row = column->length; row < length; row++)
        column->validity.bytes[row / 8] &= ~(1 << row % 8);
    if (has_offsets(column))
        for (int32_t offset = ((int32_t *)column->rows.bytes)[column->length]; column->length < length;)
            column_put_offset(column, offset);
    memset(column->rows.bytes + rows_size(column, column->length), 0, (length - column->length) * column->width);
    column->length = length;
    return true;
}

static bool put_bytes(Column *column, Batch *batch, const char *text, size_t size)
{
    if (column->text_size + size > INT32_MAX || !block_reserve(&column->text, column->text_size, size))
        return false;
    if (size)
        memcpy(column->text.bytes + column->text_size, text, size);
    batch->volume += size;
    column_put_offset(column, column->text_size += size);
    return true;
}

bool column_put_value(Column *column, Batch *batch, size_t row, const Field *field, const Value *value)
{
    for (; field->kind == VARIANT; value = value->items)
        field = &field->members[value->size];
    if (is_unread(field, value) || field->kind == ABSENT || (field->kind == STRUCT && !field->member_count))
        return column_pad(column, row + 1);
    if (!column_pad(column, row) || (row == column->capacity && !grow(column, row * 2 + 64)))
        return false;
    Column *child = column->children;
    switch (column->kind) {
    case INTEGER:
        column_put_number(column, value->u);
        return true;
    case FLOAT:
        column_put_number(column, field->kind == FLOAT ? value->u : (Value){.f = value->i}.u);
        return true;
    case ARRAY:
        for (uint64_t i = 0; i < value->size; i++)
            if (!column_put_value(child, batch, child->length, field->members, &value->items[i]))
                return false;
        batch->volume += value->size;
        column_put_offset(column, child->length);
        return true;
    case STRUCT:
        for (size_t i = 0; i < column->child_count; i++)
            if (!column_put_value(&child[i], batch, row, &field->members[i], &value->items[i]))
                return false;
        column->length++;
        return true;
    default:
        if (column->is_blob)
            return put_bytes(column, batch, value->text, value->size);
        /* A STRING column takes any value. One that is not text is written as JSON. */
        batch->scratch.size = 0;
        if (field->kind == STRING || field->kind == TEXT)
            put_utf8(&batch->scratch, value->text, value->size);
        else
            put_json(&batch->scratch, field, value);
        return !batch->scratch.has_failed && put_bytes(column, batch, batch->scratch.bytes, batch->scratch.size);
    }
}

static PyObject *export_column(Column *, size_t length, PyTypeObject *buffer_type);

PyObject *column_export_children(Column *column, size_t length, PyTypeObject *buffer_type)
{
    PyObject *children = PyList_New(column->child_count);
    for (size_t i = 0; children && i < column->child_count; i++) {
        Column *child = &column->children[i];
        PyObject *item = export_column(child, column->kind == ARRAY ? child->length : length, buffer_type);
        if (item)
            PyList_SET_ITEM(children, i, item);
        else
            Py_CLEAR(children);
    }
    return children;
}

/* Give a column's memory to Python, and leave the column empty. */
static PyObject *export_column(Column *column, size_t length, PyTypeObject *buffer_type)
{
    if (!column_pad(column, length) ||
        (column->kind == STRING && !block_reserve(&column->text, column->text_size, 0)))
        return PyErr_NoMemory();
    PyObject *children = column_export_children(column, length, buffer_type);
    if (!children)
        return NULL;
    size_t text_size = column->text_size;
    column->text_per_row = text_size / (length + 1) + 1;
    column->length = column->capacity = column->text_size = 0;
    return Py_BuildValue("nNNNN", (Py_ssize_t)length,
                         block_export(&column->validity, (length + 7) / 8, buffer_type),
                         block_export(&column->rows, rows_size(column, length), buffer_type),
                         block_export(&column->text, text_size, buffer_type), children);
}

int column_make_children(Column *column, PyObject *shapes)
{
    size_t count = PyTuple_GET_SIZE(shapes);
    if (!(column->children = calloc(count + 1, sizeof(Column))))
        return PyErr_NoMemory(), -1;
    column->child_count = count;
    for (size_t i = 0; i < count; i++) {
        Column *child = &column->children[i];
        int kind, width, is_signed;
        PyObject *names, *members;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(shapes, i), "iipOO!", &kind, &width, &is_signed, &names,
                              &PyTuple_Type, &members) ||
            column_make_children(child, members) < 0)
            return -1;
        child->is_blob = kind == BLOB;
        child->kind = child->is_blob ? STRING : kind;
        child->width = has_offsets(child) ? sizeof(int32_t) : (size_t)width;
    }
    return 0;
}

void column_free(Column *column)
{
    for (size_t i = 0; i < column->child_count; i++)
        column_free(&column->children[i]);
    free(column->children);
    block_free(&column->rows);
    block_free(&column->validity);
    block_free(&column->text);
    block_free(&column->next_rows);
    block_free(&column->next_text);
}
