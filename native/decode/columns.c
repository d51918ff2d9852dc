/* The Columns type, which fills Arrow's buffers from a cursor, one batch at a time. See also trace/arrow.py. */
#include "prefetcher.h"
#include "rows.h"

/* A stream that has read ahead keeps a window of CHUNK_SIZE. More streams than this would take too much memory. */
#define MAX_STREAMS_READ_AHEAD 8

typedef struct {
    PyObject_HEAD
    Table table;
    Region *regions;    /* room for two for each column */
    char *chunk_memory; /* the prefetcher's, between two batches */
    atomic_bool is_busy;
} Columns;

/* Allocate a next batch of `most` rows, and list in `regions` the memory that its first `expected` rows will use.
 * Returns the number of regions. */
static size_t prepare_next_batch(Columns *self, size_t most, size_t expected)
{
    size_t count = 0;
    for (size_t i = 0; expected && i < self->table.root.child_count; i++) {
        Column *column = &self->table.root.children[i];
        if (!column_prepare(column, most, MOST_VOLUME))
            break; /* `column_begin` will try again, and report the failure. */
        size_t text_size = Py_MIN(column->next_text.capacity, column->text_per_row * expected);
        if (column->width)
            self->regions[count++] = (Region){column->next_rows.bytes, column->width * expected};
        if (text_size)
            self->regions[count++] = (Region){column->next_text.bytes, text_size};
    }
    return count;
}

static void set_prefetcher(Merger *merger, Prefetcher *prefetcher)
{
    if (merger->stream_count <= MAX_STREAMS_READ_AHEAD)
        for (size_t i = 0; i < merger->stream_count; i++)
            merger->streams[i].prefetcher = prefetcher;
}

static PyObject *fill(Columns *self, Merger *merger, size_t most, size_t expected_after)
{
    Table *table = &self->table;
    Column *columns = table->root.children;
    if (merger->class_count != table->plan_count || table->root.child_count <= NAME_COLUMN || columns->length)
        return PyErr_Format(PyExc_ValueError, "the columns do not fit the cursor");
    for (size_t i = 0; i < table->root.child_count; i++)
        if (!column_begin(&columns[i], most, MOST_VOLUME))
            return PyErr_NoMemory();

    size_t region_count = prepare_next_batch(self, most, Py_MIN(most, expected_after));
    Prefetcher prefetcher;
    prefetcher_start(&prefetcher, self->regions, region_count, self->chunk_memory);
    set_prefetcher(merger, &prefetcher);
    ssize_t rows = put_rows(table, merger, most);
    set_prefetcher(merger, NULL);
    self->chunk_memory = prefetcher_stop(&prefetcher, rows == (ssize_t)most);
    if (rows < 0 || PyErr_Occurred())
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    if (!columns[NAME_COLUMN].width)
        columns[NAME_COLUMN].length = rows;
    return column_export_children(&table->root, rows, sibling_type(self, BUFFER_TYPE));
}

static PyObject *columns_fill(Columns *self, PyObject *args)
{
    Merger *merger;
    unsigned most, expected_after;
    if (!PyArg_ParseTuple(args, "O!II", sibling_type(self, CURSOR_TYPE), &merger, &most, &expected_after) ||
        !busy_begin(&self->is_busy, "the columns are being filled already"))
        return NULL;
    PyObject *filled = NULL;
    if (cursor_claim(&merger->base)) {
        filled = fill(self, merger, most, expected_after);
        cursor_release(&merger->base);
    }
    busy_end(&self->is_busy);
    return filled;
}

static int read_plans(Table *self, PyObject *plans)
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
    if (self && (column_make_children(&self->table.root, shapes) < 0 || read_plans(&self->table, plans) < 0))
        Py_CLEAR(self);
    if (self && !(self->regions = calloc(2 * self->table.root.child_count + 1, sizeof(Region)))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void columns_dealloc(Columns *self)
{
    Table *table = &self->table;
    column_free(&table->root);
    for (size_t i = 0; i < table->plan_count; i++)
        free(table->plans[i].columns);
    free(table->plans);
    free(table->batch.scratch.bytes);
    free(self->regions);
    free(self->chunk_memory);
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
