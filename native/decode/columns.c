/* The Columns type: fill Arrow's buffers from a cursor. ctf/arrow.py chooses the columns' shapes. */
#include "cursor.h"
#include "output.h"
#include "prefault.h"

/* Offsets have 32 bits, so a batch ends long before its text or its lists' items reach that. */
#define MOST_VOLUME ((size_t)64 << 20)

enum { TIME_COLUMN, NAME_COLUMN };

typedef struct Column {
    Kind kind;    /* INTEGER, FLOAT, STRING, ARRAY or STRUCT */
    bool is_blob; /* a STRING of any bytes */
    size_t width; /* of a row in `rows`: a number, or an offset */
    size_t length, capacity;
    Block rows;
    Block validity; /* absent until the first null; bits past `length` are set */
    Block text;
    size_t text_size, text_per_row; /* The second is a guess, from the last batch. */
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
    Stripe *stripes;
    Run run;
    Output scratch;
    atomic_bool is_busy;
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

/* Copy text a word at a time, which SLACK allows at both ends. Gives its bytes' bits, merged. */
static inline uint64_t copy_text(char *to, Value text)
{
    uint64_t word, seen = 0;
    size_t i = 0;
    for (;; i += 8, seen |= word) {
        memcpy(&word, text.text + i, 8);
        memcpy(to + i, &word, 8);
        if (text.size - i < 8)
            return seen | (word & (((uint64_t)1 << (text.size - i) * 8) - 1));
    }
}

static bool put_value(Columns *self, Column *column, size_t row, const Field *field, const Value *value)
{
    for (; field->kind == VARIANT; value = value->items)
        field = &field->members[value->size];
    if (is_unread(field, value) || field->kind == ABSENT || (field->kind == STRUCT && !field->member_count))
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
        if (column->is_blob)
            return put_bytes(self, column, value->text, value->size);
        self->scratch.size = 0;
        if (field->kind == STRING || field->kind == TEXT)
            put_utf8(&self->scratch, value->text, value->size);
        else
            put_json(&self->scratch, field, value);
        return !self->scratch.has_failed && put_bytes(self, column, self->scratch.bytes, self->scratch.size);
    }
}

static inline bool put_field(Columns *self, Column *column, size_t row, const Field *field,
                             const Value *value)
{
    if (unlikely(column->length != row))
        return put_value(self, column, row, field, value);
    if (column->kind == INTEGER && field->kind == INTEGER && value->u != UINT64_MAX) {
        put_word(column, value->u);
        return true;
    }
    if ((field->kind == STRING || field->kind == TEXT) &&
        column->text_size + value->size < column->text.capacity &&
        !(copy_text(column->text.bytes + column->text_size, *value) & HIGH_BITS)) {
        self->volume += value->size;
        end_row(column, column->text_size += value->size);
        return true;
    }
    return put_value(self, column, row, field, value);
}

static inline bool put_event(Columns *self, const Plan *plan, const Merger *merger, size_t row)
{
    Column *columns = self->root.children;
    if (unlikely(plan->count != merger->class->field_count || !plan->columns))
        return PyErr_SetString(PyExc_ValueError, "the cursor gives a class that has no plan"), false;
    if (likely(merger->stream->class->has_clock))
        put_word(&columns[TIME_COLUMN], merger->event.timestamp);
    else if (!pad(&columns[TIME_COLUMN], row + 1))
        return false;
    if (columns[NAME_COLUMN].width)
        put_word(&columns[NAME_COLUMN], plan->name);
    for (uint32_t slot = 0; slot < plan->count; slot++)
        if (!put_field(self, plan->columns[slot], row, merger->class->fields[slot], &merger->values[slot]))
            return false;
    return true;
}

/* A run goes in a column at a time. The quick ways give false, and add nothing, if a value needs more care.
 */

static bool gather_numbers(Column *column, const Run *run, const Place *place, const Field *field)
{
    if (column->kind != field->kind || column->width != place->size)
        return false;
    const size_t width = column->width, stride = run->stride, offset = place->offset, count = run->count;
    const char *const *start = run->starts + place->stretch;
    char *to = column->rows.bytes + column->length * width;
    bool has_largest = false;
    for (size_t i = 0; i < count; i++, start += stride, to += width) {
        uint64_t word = load_le64((uintptr_t)*start + offset);
        memcpy(to, &word, sizeof word);
        has_largest |= word == UINT64_MAX;
    }
    if (has_largest && field->is_counter)
        return false;
    column->length += count;
    return true;
}

static bool gather_texts(Columns *self, Column *column, const Run *run, const Place *shared_place)
{
    const Place place = *shared_place;
    const size_t stride = run->stride, count = run->count;
    size_t most =
        place.is_string ? (size_t)(run->starts[count * stride - 1] - run->starts[0]) : place.size * count;
    if (!block_reserve(&column->text, column->text_size, most))
        return false;
    int32_t *offsets = (int32_t *)column->rows.bytes + column->length + 1;
    char *bytes = column->text.bytes;
    size_t size = column->text_size;
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++) {
        Value text = flat_text(&place, run->starts + i * stride);
        seen |= copy_text(bytes + size, text);
        offsets[i] = size += text.size;
    }
    if (seen & HIGH_BITS)
        return false;
    self->volume += size - column->text_size;
    column->text_size = size;
    column->length += count;
    return true;
}

static bool put_run(Columns *self, const Plan *plan, const Merger *merger, size_t row)
{
    const Run *run = &self->run;
    const EventClass *class = merger->class;
    Column *times = &self->root.children[TIME_COLUMN], *names = &self->root.children[NAME_COLUMN];
    memcpy(times->rows.bytes + row * sizeof *run->times, run->times, run->count * sizeof *run->times);
    times->length += run->count;
    for (size_t i = 0; names->width && i < run->count; i++)
        put_word(names, plan->name);
    for (uint32_t slot = 0; slot < class->packet_end; slot++)
        for (size_t i = 0; i < run->count; i++)
            if (!put_field(self, plan->columns[slot], row + i, class->fields[slot], &merger->values[slot]))
                return false;
    for (const Place *place = class->flat->places, *end = place + class->flat->place_count; place < end;
         place++) {
        Column *column = plan->columns[place->slot];
        const Field *field = class->fields[place->slot];
        if (place->mask ? gather_numbers(column, run, place, field) : gather_texts(self, column, run, place))
            continue;
        for (size_t i = 0; i < run->count; i++) {
            const char *const *starts = run->starts + i * run->stride;
            Value value = place->mask ? (Value){.u = flat_number(place, starts)} : flat_text(place, starts);
            if (!put_field(self, column, row + i, field, &value))
                return false;
        }
    }
    return true;
}

/* Text moves when it grows, so it is no work for another thread. The next rows' is taken to be like the last.
 */
static void prefault_text(const Column *root, size_t rows)
{
    for (const Column *column = root->children; rows && column < root->children + root->child_count;
         column++) {
        size_t used = column->text_size;
        if (used)
            prefault_range(column->text.bytes + used,
                           Py_MIN(column->text.capacity - used, used * PREFAULT_ROWS / rows));
    }
}

/* The number of rows, or -1. */
static ssize_t put_events(Columns *self, Merger *merger, size_t most, Prefault *prefault)
{
    size_t row = 0, faulted = 0;
    const Plan *last = NULL;
    while (row < most && self->volume < MOST_VOLUME && merger_next(&merger->base)) {
        if (row >= faulted) {
            prefault_reach(prefault, faulted);
            faulted += PREFAULT_ROWS;
            prefault_text(&self->root, row);
        }
        const Plan *plan = &self->plans[merger->event.class_index];
        if (!put_event(self, plan, merger, row++))
            return -1;
        if (plan == last && merger->class->flat) {
            merger_run(merger, &self->run, most - row);
            if (self->run.count && !put_run(self, plan, merger, row))
                return -1;
            row += self->run.count;
        }
        last = plan;
    }
    return row;
}

static PyObject *export_column(Column *, size_t length, PyTypeObject *buffer_type);

static PyObject *export_children(Column *column, size_t length, PyTypeObject *buffer_type)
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

/* Hand a column's buffers over, and leave it empty. */
static PyObject *export_column(Column *column, size_t length, PyTypeObject *buffer_type)
{
    if (!pad(column, length) ||
        (column->kind == STRING && !block_reserve(&column->text, column->text_size, 0)))
        return PyErr_NoMemory();
    PyObject *children = export_children(column, length, buffer_type);
    if (!children)
        return NULL;
    size_t text_size = column->text_size;
    column->text_per_row = text_size / (length + 1) + 1;
    column->length = column->capacity = column->text_size = 0;
    size_t rows_size = (length + has_offsets(column)) * column->width;
    return Py_BuildValue("nNNNN", (Py_ssize_t)length,
                         block_export(&column->validity, (length + 7) / 8, buffer_type),
                         block_export(&column->rows, rows_size, buffer_type),
                         block_export(&column->text, text_size, buffer_type), children);
}

static PyObject *fill(Columns *self, Merger *merger, unsigned most)
{
    Column *columns = self->root.children;
    if (merger->class_count != self->plan_count || self->root.child_count <= NAME_COLUMN || columns->length)
        return PyErr_Format(PyExc_ValueError, "the columns do not fit the cursor");
    for (size_t i = 0; i < self->root.child_count; i++) {
        Column *column = &columns[i];
        if (!grow(column, most) ||
            (column->kind == STRING &&
             !block_grow(&column->text, 0, Py_MIN(column->text_per_row * most, MOST_VOLUME))))
            return PyErr_NoMemory();
        self->stripes[i] = (Stripe){column->rows.bytes, column->width};
    }
    self->volume = 0;
    Prefault prefault;
    prefault_start(&prefault, self->stripes, self->root.child_count, most);
    ssize_t rows = put_events(self, merger, most, &prefault);
    prefault_stop(&prefault);
    if (rows < 0 || PyErr_Occurred())
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    if (!columns[NAME_COLUMN].width)
        columns[NAME_COLUMN].length = rows;
    return export_children(&self->root, rows, type_beside(self, BUFFER_TYPE));
}

static PyObject *columns_fill(Columns *self, PyObject *args)
{
    Merger *merger;
    unsigned most;
    if (!PyArg_ParseTuple(args, "O!I", type_beside(self, CURSOR_TYPE), &merger, &most) ||
        !busy_begin(&self->is_busy, "the columns are being filled already"))
        return NULL;
    PyObject *filled = NULL;
    if (cursor_claim(&merger->base)) {
        filled = fill(self, merger, most);
        cursor_release(&merger->base);
    }
    busy_end(&self->is_busy);
    return filled;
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
        child->is_blob = kind == BLOB;
        child->kind = child->is_blob ? STRING : kind;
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
    if (self && !(self->stripes = calloc(self->root.child_count + 1, sizeof(Stripe)))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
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
    free(self->plans), free(self->stripes), free(self->scratch.bytes);
    free_object(self);
}

static PyMethodDef methods[] = {{"fill", (PyCFunction)columns_fill, METH_VARARGS, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, columns_new},
    {Py_tp_dealloc, columns_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec columns_spec = {
    .name = "pmutrace._native.decode.Columns",
    .basicsize = sizeof(Columns),
    .flags = TYPE_FLAGS,
    .slots = slots,
};
