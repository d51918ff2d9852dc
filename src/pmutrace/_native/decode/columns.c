/* The Columns type: fill Arrow's buffers from a cursor. ctf/arrow.py chooses the columns' shapes. */
#include "buffer.h"
#include "cursor.h"
#include "output.h"

/* Offsets have 32 bits, so a batch ends long before its text or its lists' items reach that. */
#define MOST_VOLUME ((size_t)64 << 20)
#define PREFAULT_ROWS 8192

enum { TIME_COLUMN, NAME_COLUMN };

typedef struct Column {
    Kind kind;     /* INTEGER, FLOAT, STRING, ARRAY or STRUCT */
    size_t width;  /* of a row in `rows`: a number, or an offset */
    size_t length, capacity;
    Block rows;
    Block validity; /* absent until the first null; bits past `length` are set */
    Block text;
    size_t text_size, last_text_size;
    size_t user_count; /* the plans that have a field for it */
    bool is_dense;     /* It is of numbers, and all plans do. Copies then leave `length` behind. */
    size_t child_count;
    struct Column *children;
} Column;

/* A number that goes from a flat event into its column as it is. */
typedef struct {
    char *rows;
    uint32_t stretch, offset, width;
    bool is_counter;
    Column *column;
} Copy;

typedef struct {
    uint32_t name, count;
    Column **columns; /* by slot */
    Copy *copies;     /* by place, or NULL if the class must go through its values */
    size_t batch;     /* which `copies` was made for */
} Plan;

typedef struct {
    PyObject_HEAD
    Column root;
    Plan *plans;
    size_t plan_count, planned_count, volume, batch;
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

static inline bool put_text(Columns *self, Column *column, size_t row, const Field *field, const Value *value)
{
    return likely(column->length == row && put_ascii(self, column, value)) || put_value(self, column, row, field, value);
}

static inline bool put_field(Columns *self, Column *column, size_t row, const Field *field, const Value *value)
{
    if (column->is_dense)
        column->length = row;
    if (field->kind == STRING || field->kind == TEXT)
        return put_text(self, column, row, field, value);
    if (column->length != row || column->kind != INTEGER || field->kind != INTEGER || value->u == UINT64_MAX)
        return put_value(self, column, row, field, value);
    put_word(column, value->u);
    return true;
}

/* Decide, once for each batch, whether a class's numbers can be copied. */
static bool prepare(Columns *self, Plan *plan, const EventClass *class)
{
    if (plan->count != class->field_count || !plan->columns)
        return PyErr_SetString(PyExc_ValueError, "the cursor gives a class that has no plan"), false;
    const Flat *flat = class->flat;
    free(plan->copies);
    plan->batch = self->batch;
    plan->copies = flat ? malloc((flat->number_count + 1) * sizeof(Copy)) : NULL;
    for (uint32_t i = 0; plan->copies && i < flat->number_count; i++) {
        const Place *place = &flat->places[i];
        const Field *field = class->fields[place->slot];
        Column *column = plan->columns[place->slot];
        plan->copies[i] = (Copy){column->rows.bytes, place->stretch, place->offset, place->size, field->is_counter, column};
        if (!column->is_dense || column->kind != field->kind || column->width != place->size) {
            free(plan->copies);
            plan->copies = NULL;
        }
    }
    return true;
}

static bool put_null(Column *column, size_t row)
{
    column->length = row;
    return pad(column, row + 1);
}

static inline bool copy_fields(Columns *self, const Plan *plan, const Merger *merger, size_t row)
{
    const EventClass *class = merger->class;
    const Flat *flat = class->flat;
    for (const Copy *copy = plan->copies, *end = copy + flat->number_count; copy < end; copy++) {
        uint64_t word = load_le64((uintptr_t)merger->starts[copy->stretch] + copy->offset);
        memcpy(copy->rows + row * copy->width, &word, sizeof word);
        if (unlikely(word == UINT64_MAX) && copy->is_counter && !put_null(copy->column, row))
            return false;
    }
    for (uint32_t i = flat->number_count; i < flat->place_count; i++) {
        const Place *place = &flat->places[i];
        Value text = flat_text(place, merger->starts);
        if (!put_text(self, plan->columns[place->slot], row, class->fields[place->slot], &text))
            return false;
    }
    for (uint32_t slot = 0; slot < class->packet_end; slot++)
        if (!put_field(self, plan->columns[slot], row, class->fields[slot], &merger->stream->shown[slot]))
            return false;
    return true;
}

static __attribute__((noinline)) bool put_fields(Columns *self, const Plan *plan, Merger *merger, size_t row)
{
    merger_finish_event(merger);
    for (uint32_t slot = 0; slot < plan->count; slot++)
        if (!put_field(self, plan->columns[slot], row, merger->class->fields[slot], &merger->values[slot]))
            return false;
    return true;
}

static inline bool put_event(Columns *self, Merger *merger, size_t row)
{
    Plan *plan = &self->plans[merger->event.class_index];
    Column *columns = self->root.children;
    if (unlikely(plan->batch != self->batch) && !prepare(self, plan, merger->class))
        return false;
    ((int64_t *)columns[TIME_COLUMN].rows.bytes)[row] = merger->stream->time;
    if (unlikely(!merger->stream->class->has_clock) && !put_null(&columns[TIME_COLUMN], row))
        return false;
    if (columns[NAME_COLUMN].width)
        ((int32_t *)columns[NAME_COLUMN].rows.bytes)[row] = plan->name;
    if (likely(plan->copies && merger->is_located))
        return copy_fields(self, plan, merger, row);
    return put_fields(self, plan, merger, row);
}

/* Fault in the memory of the rows up to `end`, supposing that their text is like that of those so far. */
static void prefault(Columns *self, size_t row, size_t end)
{
    for (Column *column = self->root.children; column < self->root.children + self->root.child_count; column++) {
        block_prefault(&column->rows, end * column->width);
        block_prefault(&column->text, column->text_size * end / (row + 1));
    }
}

/* The number of rows, or -1. */
static ssize_t put_events(Columns *self, Merger *merger, size_t most)
{
    size_t row = 0;
    while (row < most) {
        size_t end = Py_MIN(most, row + PREFAULT_ROWS);
        prefault(self, row, end);
        for (; row < end; row++) {
            if (self->volume >= MOST_VOLUME || !merger_step(merger))
                return row;
            if (!put_event(self, merger, row))
                return -1;
        }
    }
    return row;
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
    self->volume = 0;
    self->batch++;
    ssize_t rows = put_events(self, merger, most);
    if (rows < 0 || PyErr_Occurred())
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    for (Column *column = columns; column < columns + self->root.child_count; column++)
        if (column->is_dense)
            column->length = rows;
    return export_children(&self->root, rows);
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
            self->planned_count++;
            plan->name = PyLong_AsSize_t(PyTuple_GET_ITEM(numbers, 0));
            if (!(plan->columns = calloc(size, sizeof(Column *))))
                return PyErr_NoMemory(), -1;
        }
        for (; plan->count + 1 < size; plan->count++) {
            size_t column = PyLong_AsSize_t(PyTuple_GET_ITEM(numbers, plan->count + 1));
            if (column >= self->root.child_count)
                return PyErr_SetString(PyExc_ValueError, "a plan names no column"), -1;
            plan->columns[plan->count] = &self->root.children[column];
            plan->columns[plan->count]->user_count++;
        }
    }
    for (size_t i = 0; i < self->root.child_count; i++) {
        Column *column = &self->root.children[i];
        bool is_of_numbers = column->kind == INTEGER || column->kind == FLOAT;
        column->is_dense = i <= NAME_COLUMN || (is_of_numbers && column->user_count == self->planned_count);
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
        free(self->plans[i].columns), free(self->plans[i].copies);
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
