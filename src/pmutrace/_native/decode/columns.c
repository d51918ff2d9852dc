/* The Columns type: fill Arrow's buffers from a cursor. ctf/arrow.py chooses the columns' shapes. */
#include "buffer.h"
#include "cursor.h"
#include "output.h"

/* Offsets have 32 bits, so a batch ends long before its text or its lists' items reach that. */
#define MOST_VOLUME ((size_t)64 << 20)
#define HIGH_BITS 0x8080808080808080u

enum { TIME_COLUMN, NAME_COLUMN };

typedef struct Column {
    Kind kind;     /* INTEGER, FLOAT, STRING, ARRAY or STRUCT */
    size_t width;  /* of a row in `rows`: a number, or an offset */
    size_t length, capacity;
    Block rows;
    Block validity; /* absent until the first null; bits past `length` are set */
    Block text;
    size_t text_size, last_text_size;
    size_t child_count;
    struct Column *children;
} Column;

typedef struct {
    uint32_t name, count;
    Column **columns; /* by slot */
} Plan;

typedef struct {
    PyObject_HEAD
    Column root;
    Plan *plans;
    size_t plan_count, volume;
    Output scratch;
} Columns;

static bool has_offsets(const Column *column)
{
    return column->kind == STRING || column->kind == ARRAY;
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
    size_t old_capacity = column->capacity, extra = has_offsets(column);
    bool is_new = !column->rows.bytes;
    if (!block_grow(&column->rows, is_new ? 0 : (column->length + extra) * column->width,
                    (capacity + extra) * column->width))
        return false;
    if (is_new && extra)
        *(int32_t *)column->rows.bytes = 0;
    column->capacity = capacity;
    return !column->validity.bytes || grow_validity(column, old_capacity);
}

static inline void end_row(Column *column, size_t offset)
{
    ((int32_t *)column->rows.bytes)[++column->length] = offset;
}

/* Add nulls up to a length. */
static bool pad(Column *column, size_t length)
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
            end_row(column, offset);
    memset(column->rows.bytes + (column->length + has_offsets(column)) * column->width, 0,
           (length - column->length) * column->width);
    column->length = length;
    return true;
}

/* Every number is stored as 8 bytes, of which the next row overwrites the spare ones. */
static inline void put_word(Column *column, uint64_t word)
{
    memcpy(column->rows.bytes + column->length++ * column->width, &word, sizeof word);
}

static bool put_bytes(Columns *self, Column *column, const char *text, size_t size)
{
    if (column->text_size + size > INT32_MAX || !block_reserve(&column->text, column->text_size, size))
        return false;
    if (size)
        memcpy(column->text.bytes + column->text_size, text, size);
    self->volume += size;
    end_row(column, column->text_size += size);
    return true;
}

/* Copy text a word at a time, which SLACK allows at both ends. False if it may not be ASCII. */
static inline bool put_ascii(Columns *self, Column *column, const Value *value)
{
    size_t size = value->size, i = 0;
    if (unlikely(column->text_size + size >= column->text.capacity))
        return false;
    char *to = column->text.bytes + column->text_size;
    uint64_t word, seen = 0;
    for (;; i += 8, seen |= word) {
        memcpy(&word, value->text + i, 8);
        memcpy(to + i, &word, 8);
        if (size - i < 8)
            break;
    }
    if ((seen | (word & (((uint64_t)1 << (size - i) * 8) - 1))) & HIGH_BITS)
        return false;
    self->volume += size;
    end_row(column, column->text_size += size);
    return true;
}

static bool put_value(Columns *self, Column *column, size_t row, const Field *field, const Value *value)
{
    for (; field->kind == VARIANT; value = value->items)
        field = &field->members[value->size];
    if (is_unread(field, value) || (field->kind == STRUCT && !field->member_count))
        return pad(column, row + 1);
    if (!pad(column, row) || (row == column->capacity && !grow(column, row * 2 + 64)))
        return false;
    Column *child = column->children;
    switch (column->kind) {
    case INTEGER:
        put_word(column, value->u);
        return true;
    case FLOAT:
        put_word(column, field->kind == FLOAT ? value->u : (Value){.f = value->i}.u);
        return true;
    case ARRAY:
        for (uint64_t i = 0; i < value->size; i++)
            if (!put_value(self, child, child->length, field->members, &value->items[i]))
                return false;
        self->volume += value->size;
        end_row(column, child->length);
        return true;
    case STRUCT:
        for (size_t i = 0; i < column->child_count; i++)
            if (!put_value(self, &child[i], row, &field->members[i], &value->items[i]))
                return false;
        column->length++;
        return true;
    default:
        self->scratch.size = 0;
        if (field->kind == STRING || field->kind == TEXT)
            put_utf8(&self->scratch, value->text, value->size);
        else
            put_json(&self->scratch, field, value);
        return !self->scratch.has_failed && put_bytes(self, column, self->scratch.bytes, self->scratch.size);
    }
}

static inline bool put_event(Columns *self, const Merger *merger, size_t row)
{
    const Plan *plan = &self->plans[merger->event.class_index];
    const Field *const *fields = merger->class->fields;
    const Value *values = merger->values;
    Column *columns = self->root.children;
    if (unlikely(plan->count != merger->class->field_count))
        return PyErr_SetString(PyExc_ValueError, "the cursor gives a class that has no plan"), false;
    if (likely(merger->stream->class->has_clock))
        put_word(&columns[TIME_COLUMN], merger->event.timestamp);
    else if (!pad(&columns[TIME_COLUMN], row + 1))
        return false;
    if (columns[NAME_COLUMN].width)
        put_word(&columns[NAME_COLUMN], plan->name);
    for (uint32_t slot = 0, count = plan->count; slot < count; slot++) {
        Column *column = plan->columns[slot];
        const Field *field = fields[slot];
        if (likely(column->length == row)) {
            if (likely((column->kind | field->kind) == INTEGER && values[slot].u != UINT64_MAX)) {
                put_word(column, values[slot].u);
                continue;
            }
            if ((field->kind == STRING || field->kind == TEXT) && put_ascii(self, column, &values[slot]))
                continue;
        }
        if (!put_value(self, column, row, field, &values[slot]))
            return false;
    }
    return true;
}

static PyObject *export_column(Column *, size_t length);

static PyObject *export_children(Column *column, size_t length)
{
    PyObject *children = PyList_New(column->child_count);
    for (size_t i = 0; children && i < column->child_count; i++) {
        Column *child = &column->children[i];
        PyObject *item = export_column(child, column->kind == ARRAY ? child->length : length);
        if (item)
            PyList_SET_ITEM(children, i, item);
        else
            Py_CLEAR(children);
    }
    return children;
}

/* Hand a column's buffers over, and leave it empty. */
static PyObject *export_column(Column *column, size_t length)
{
    if (!pad(column, length) || (column->kind == STRING && !block_reserve(&column->text, column->text_size, 0)))
        return PyErr_NoMemory();
    PyObject *children = export_children(column, length);
    if (!children)
        return NULL;
    size_t text_size = column->last_text_size = column->text_size;
    column->length = column->capacity = column->text_size = 0;
    return Py_BuildValue("nNNNN", (Py_ssize_t)length, block_export(&column->validity, (length + 7) / 8),
                         block_export(&column->rows, (length + has_offsets(column)) * column->width),
                         block_export(&column->text, text_size), children);
}

static PyObject *columns_fill(Columns *self, PyObject *args)
{
    Merger *merger;
    unsigned most;
    if (!PyArg_ParseTuple(args, "O!I", &CursorType, &merger, &most) || merger_check_idle(merger) < 0)
        return NULL;
    Column *columns = self->root.children;
    if (merger->class_count != self->plan_count || self->root.child_count <= NAME_COLUMN || columns->length)
        return PyErr_Format(PyExc_ValueError, "the columns do not fit the cursor");
    for (Column *column = columns; column < columns + self->root.child_count; column++)
        if (!grow(column, most) || (column->kind == STRING && !block_grow(&column->text, 0, column->last_text_size * 9 / 8)))
            return PyErr_NoMemory();
    size_t row = 0;
    for (self->volume = 0; row < most && self->volume < MOST_VOLUME && merger_next(&merger->base); row++)
        if (!put_event(self, merger, row))
            return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    if (!columns[NAME_COLUMN].width)
        columns[NAME_COLUMN].length = row;
    return PyErr_Occurred() ? NULL : export_children(&self->root, row);
}

static int shape_children(Column *column, PyObject *shapes)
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
            shape_children(child, members) < 0)
            return -1;
        child->kind = kind;
        child->width = has_offsets(child) ? sizeof(int32_t) : (size_t)width;
    }
    return 0;
}

static int read_plans(Columns *self, PyObject *plans)
{
    if (!(self->plans = calloc(PyTuple_GET_SIZE(plans) + 1, sizeof(Plan))))
        return PyErr_NoMemory(), -1;
    self->plan_count = PyTuple_GET_SIZE(plans);
    for (size_t i = 0; i < self->plan_count; i++) {
        Plan *plan = &self->plans[i];
        PyObject *numbers = PyTuple_GET_ITEM(plans, i);
        Py_ssize_t size = PyTuple_Size(numbers);
        if (size > 0) {
            plan->name = PyLong_AsSize_t(PyTuple_GET_ITEM(numbers, 0));
            if (!(plan->columns = calloc(size, sizeof(Column *))))
                return PyErr_NoMemory(), -1;
        }
        for (; plan->count + 1 < size; plan->count++) {
            size_t column = PyLong_AsSize_t(PyTuple_GET_ITEM(numbers, plan->count + 1));
            if (column >= self->root.child_count)
                return PyErr_SetString(PyExc_ValueError, "a plan names no column"), -1;
            plan->columns[plan->count] = &self->root.children[column];
        }
    }
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *columns_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *shapes, *plans;
    if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &shapes, &PyTuple_Type, &plans))
        return NULL;
    Columns *self = (Columns *)type->tp_alloc(type, 0);
    if (self && (shape_children(&self->root, shapes) < 0 || read_plans(self, plans) < 0))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void free_column(Column *column)
{
    for (size_t i = 0; i < column->child_count; i++)
        free_column(&column->children[i]);
    free(column->children);
    block_free(&column->rows), block_free(&column->validity), block_free(&column->text);
}

static void columns_dealloc(Columns *self)
{
    free_column(&self->root);
    for (size_t i = 0; i < self->plan_count; i++)
        free(self->plans[i].columns);
    free(self->plans), free(self->scratch.bytes);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {{"fill", (PyCFunction)columns_fill, METH_VARARGS, NULL}, {0}};

PyTypeObject ColumnsType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.decode.Columns",
    .tp_basicsize = sizeof(Columns),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = columns_new,
    .tp_dealloc = (destructor)columns_dealloc,
    .tp_methods = methods,
};
