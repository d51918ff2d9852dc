/* Write a slice's row as its frame opens and closes, so that rows are in the order of their beginning. */
#include "slices.h"
#include "column.h"
#include "map.h"
#include "memory.h"
#include <inttypes.h>

/* The columns that every slice has, with their widths. Python learns their order from the result. */
#define FIXED(X) X(name, 4) X(kind, 1) X(begin, 8) X(end, 8) X(id, 8) X(parent, 8) X(pid, 4) X(tid, 4) X(task, 8) \
    X(depth, 4) X(unfinished, 1) X(inexact, 8) X(reasons, 1) X(absent, 8) X(caused_inexact, 8) \
    X(caused_reasons, 1)
#define INDEX(name, width) COLUMN_##name,
#define WIDTH(name, width) WIDTH_##name = width,
enum { FIXED(INDEX) FIXED_COLUMNS };
enum { FIXED(WIDTH) };
#define PUT(name, row, value) column_put(fold, &self->columns[COLUMN_##name], WIDTH_##name, row, value)
#define GET(name, row) column_get(&self->columns[COLUMN_##name], WIDTH_##name, row)

enum { STILL_OPEN = 2 }; /* A value of the column `unfinished`. The column `end` then has the frame's address. */
enum { NUMBER_FIELD, TEXT_FIELD, BYTES_FIELD };

typedef struct Slices {
    unsigned kinds; /* a bit for each RowKind */
    int wants_own;
    size_t most, costliest, count, open, dropped, closed_limit;
    /* Once some were dropped, a slice is kept only if it exceeds this in its ELAPSED, or in a measure's `caused`. */
    uint64_t threshold[MAX_MEASURES];
    /* After the fixed columns come these, and then each field's values and whether it is present. */
    Column *columns, *total, *own, *caused, *waits, *fields;
    size_t column_count;
    /* Each distinct text once. Text n is the bytes from offset n to offset n + 1. */
    Column text_bytes, text_offsets;
    size_t text_count;
    Map texts_by_hash;
} Slices;

static size_t width_of(const Slices *self, size_t index)
{
#define ITEM(name, width) width,
    static const uint8_t fixed[] = {FIXED(ITEM)};
    if (index < FIXED_COLUMNS)
        return fixed[index];
    return self->columns + index >= self->fields && (self->columns + index - self->fields) % 2 ? 1 : 8;
}

static bool parse_fields(Fold *fold, Step *step, PyObject *tuple, int columns)
{
    if (!PyTuple_Check(tuple))
        return PyErr_BadArgument();
    step->field_count = PyTuple_GET_SIZE(tuple);
    step->fields = allocate(fold, step->field_count * sizeof *step->fields);
    for (int i = 0; i < step->field_count; i++) {
        SliceField *field = &step->fields[i];
        int form;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(tuple, i), "iii", &field->slot, &field->column, &form))
            return false;
        if (field->column < 0 || field->column >= columns)
            return PyErr_BadArgument();
        field->is_text = form == TEXT_FIELD;
        field->is_array = form == BYTES_FIELD;
    }
    return true;
}

bool slices_start(Fold *fold, PyObject *wanted)
{
    Slices *self = allocate(fold, sizeof(Slices));
    PyObject *fields;
    Py_ssize_t most, costliest;
    int columns;
    if (!PyArg_ParseTuple(wanted, "InnpiO!", &self->kinds, &most, &costliest, &self->wants_own, &columns,
                          &PyTuple_Type, &fields))
        return false;
    if (most < 0 || costliest < 0 || columns < 0 || (size_t)PyTuple_GET_SIZE(fields) != fold->step_count)
        return PyErr_BadArgument();
    for (size_t i = 0; i < fold->step_count; i++)
        if (!parse_fields(fold, &fold->steps[i], PyTuple_GET_ITEM(fields, i), columns))
            return false;
    self->most = most;
    self->costliest = costliest;
    self->closed_limit = 2 * (self->most + self->costliest * (fold->measures - TIME));
    self->column_count = FIXED_COLUMNS + 3 * fold->measures + WAIT_KINDS + 2 * (size_t)columns;
    self->columns = allocate(fold, self->column_count * sizeof(Column));
    self->total = self->columns + FIXED_COLUMNS;
    self->own = self->total + fold->measures;
    self->caused = self->own + fold->measures;
    self->waits = self->caused + fold->measures;
    self->fields = self->waits + WAIT_KINDS;
    fold->slices = self;
    return true;
}

void slices_free(Fold *fold)
{
    Slices *self = fold->slices;
    for (size_t i = 0; i < self->column_count; i++)
        column_free(&self->columns[i]);
    column_free(&self->text_bytes);
    column_free(&self->text_offsets);
}

static uint32_t text_number(Fold *fold, Slices *self, const char *text, size_t size)
{
    uint64_t hash = hash_text(text, size), collisions = 0;
    for (uintptr_t found; (found = (uintptr_t)map_get(&self->texts_by_hash, hash, collisions)); collisions++) {
        const uint64_t *end = (uint64_t *)self->text_offsets.bytes + found;
        if (end[0] - end[-1] == size && (!size || !memcmp(self->text_bytes.bytes + end[-1], text, size)))
            return found - 1;
    }
    size_t offset = column_get(&self->text_offsets, 8, self->text_count);
    if (offset + size >= self->text_bytes.size)
        column_grow(fold, &self->text_bytes, offset + size + 1);
    if (size)
        memcpy(self->text_bytes.bytes + offset, text, size);
    if (!self->text_offsets.bytes)
        column_grow(fold, &self->text_offsets, 1);
    column_put(fold, &self->text_offsets, 8, ++self->text_count, offset + size);
    map_put(fold, &self->texts_by_hash, hash, collisions, (void *)self->text_count);
    return self->text_count - 1;
}

static uint32_t bytes_number(Fold *fold, Slices *self, const Value *array)
{
    char *bytes = allocate(fold, array->size);
    for (size_t i = 0; i < array->size; i++)
        bytes[i] = array->items[i].u;
    uint32_t number = text_number(fold, self, bytes, array->size);
    release(fold, bytes);
    return number;
}

static inline void put_fields(Fold *fold, Slices *self, size_t row)
{
    for (int i = 0; i < fold->step->field_count; i++) {
        const SliceField *field = &fold->step->fields[i];
        const Value *value = &fold->event->values[field->slot];
        uint64_t stored = field->is_text    ? text_number(fold, self, value->text, value->size)
                          : field->is_array ? bytes_number(fold, self, value)
                                            : value->u;
        column_put(fold, &self->fields[2 * field->column], 8, row, stored);
        /* The end's value wins over the beginning's, also where it has another type. */
        column_put(fold, &self->fields[2 * field->column + 1], 1, row, fold->step->action == SPAN_END ? 2 : 1);
    }
}

/* Python renames functions that share a name. So each of them needs a text of its own. */
static uint32_t name_of_function(Fold *fold, Slices *self, Row *row)
{
    if (!row->text) {
        char *text = allocate(fold, row->key_size + 17);
        memcpy(text, row->key, row->key_size);
        int tail = sprintf(text + row->key_size + 1, "%d", row->format); /* after a NUL, which no name has */
        row->text = 1 + text_number(fold, self, text, row->key_size + 1 + tail);
        release(fold, text);
    }
    return row->text - 1;
}

static inline uint32_t name_of(Fold *fold, Slices *self, const Frame *frame)
{
    const Step *step = fold->step;
    const Value *values = fold->event->values;
    if (fold->grouping == BY_NAME && frame->row->format <= LINE_FORMAT)
        return name_of_function(fold, self, frame->row);
    if (step->name != NO_SLOT)
        return text_number(fold, self, values[step->name].text, values[step->name].size);
    if (step->address == NO_SLOT)
        return text_number(fold, self, step->label, step->label_size);
    if (fold->grouping == BY_NAME && frame->row->format == TEXT_FORMAT)
        return text_number(fold, self, frame->row->key, frame->row->key_size);
    char address[24];
    return text_number(fold, self, address, sprintf(address, "0x%" PRIx64, values[step->address].u));
}

static int largest_first(const void *a, const void *b)
{
    return (*(const uint64_t *)a < *(const uint64_t *)b) - (*(const uint64_t *)a > *(const uint64_t *)b);
}

static void clear_rows(Slices *self, size_t first, size_t end)
{
    for (size_t i = 0; i < self->column_count; i++) {
        Column *column = &self->columns[i];
        size_t width = column->size ? width_of(self, i) : 0;
        if (first * width < column->size)
            memset(column->bytes + first * width, 0, Py_MIN(end * width, column->size) - first * width);
    }
}

static uint64_t size_of(const Slices *self, int measure, size_t row)
{
    if (measure == ELAPSED)
        return GET(end, row) - GET(begin, row);
    return column_get(&self->total[measure], 8, row) + column_get(&self->caused[measure], 8, row);
}

/* Mark the `wanted` closed slices that are largest in a measure. Of equal ones, the first are taken. */
static void choose_largest(Slices *self, int measure, size_t wanted, uint64_t *sizes, bool *is_chosen)
{
    size_t closed = 0, ties = 0;
    for (size_t row = 0; row < self->count; row++)
        if (GET(unfinished, row) != STILL_OPEN)
            sizes[closed++] = size_of(self, measure, row);
    qsort(sizes, closed, sizeof *sizes, largest_first);
    uint64_t least = self->threshold[measure] = sizes[wanted - 1];
    while (ties < wanted && sizes[wanted - 1 - ties] == least)
        ties++;
    for (size_t row = 0; row < self->count; row++) {
        uint64_t size = size_of(self, measure, row);
        if (GET(unfinished, row) == STILL_OPEN || size < least || (size == least && !ties))
            continue;
        ties -= size == least;
        is_chosen[row] = true;
    }
}

/* Keep the longest and the costliest of the closed slices, and all open ones. */
static void drop_smaller(Fold *fold, Slices *self)
{
    uint64_t *numbers = allocate(fold, self->count * sizeof *numbers);
    bool *is_chosen = allocate(fold, self->count);
    size_t kept = 0;
    choose_largest(self, ELAPSED, self->most, numbers, is_chosen);
    for (int m = TIME; self->costliest && m < fold->measures; m++)
        choose_largest(self, m, self->costliest, numbers, is_chosen);
    for (size_t row = 0; row < self->count; row++) {
        if (GET(unfinished, row) == STILL_OPEN)
            ((Frame *)(uintptr_t)GET(end, row))->slice = kept + 1;
        if (is_chosen[row] || GET(unfinished, row) == STILL_OPEN)
            numbers[kept++] = row;
    }
    release(fold, is_chosen);
    for (size_t i = 0; i < self->column_count; i++) {
        Column *column = &self->columns[i];
        size_t width = width_of(self, i);
        for (size_t row = 0; column->size && row < kept; row++)
            column_put(fold, column, width, row, column_get(column, width, numbers[row]));
    }
    release(fold, numbers);
    clear_rows(self, kept, self->count);
    self->dropped += self->count - kept;
    self->count = kept;
}

void slice_open(Fold *fold, Frame *frame)
{
    Slices *self = fold->slices;
    const CallStack *stack = frame->stack;
    const Frame *parent = frame->below ? frame->below : top_beneath(stack);
    uint64_t parent_id = parent ? parent->slice_id : 0;
    uint32_t depth = frame->below ? frame->below->slice_depth : 0;
    if (!(self->kinds & BIT(frame->kind))) {
        frame->slice = 0;
        frame->slice_id = parent_id;
        frame->slice_depth = depth;
        return;
    }
    if (unlikely(self->most && self->count - self->open >= self->closed_limit))
        drop_smaller(fold, self);
    const Thread *thread = owner_of(frame->stack);
    size_t row = self->count++;
    self->open++;
    frame->slice = row + 1;
    frame->slice_id = frame->kind == SPAN_ROW ? frame->identity : frame->serial;
    frame->slice_depth = depth + 1;
    PUT(name, row, name_of(fold, self, frame));
    PUT(kind, row, frame->kind);
    PUT(begin, row, frame->began);
    PUT(id, row, frame->slice_id);
    PUT(parent, row, parent_id);
    PUT(pid, row, thread->pid == -1 ? 0 : thread->pid);
    PUT(tid, row, thread->tid);
    PUT(task, row, stack->task_id);
    PUT(depth, row, depth);
    if (self->most) {
        PUT(unfinished, row, STILL_OPEN);
        PUT(end, row, (uintptr_t)frame);
    }
    put_fields(fold, self, row);
}

void slice_charge(Fold *fold, const Frame *frame, const Delta *delta)
{
    Slices *self = fold->slices;
    if (!self->wants_own || !frame->slice)
        return;
    for (int m = TIME; m < fold->measures; m++)
        if (delta->of[m])
            column_put(fold, &self->own[m], 8, frame->slice - 1,
                       column_get(&self->own[m], 8, frame->slice - 1) + delta->of[m]);
}

/* The column holds only what `caused` adds to the total. That is usually 0, and then it takes no memory. */
void slice_set_caused(Fold *fold, const Frame *frame, const uint64_t *caused)
{
    for (int m = TIME; frame->slice && m < fold->measures; m++)
        if (caused[m] > frame->sums[m])
            column_put(fold, &fold->slices->caused[m], 8, frame->slice - 1, caused[m] - frame->sums[m]);
}

void slice_mark_caused(Fold *fold, const Frame *frame, int reason, uint64_t measures)
{
    Slices *self = fold->slices;
    if (!frame->slice || !measures)
        return;
    size_t row = frame->slice - 1;
    PUT(caused_inexact, row, GET(caused_inexact, row) | measures);
    PUT(caused_reasons, row, GET(caused_reasons, row) | BIT(reason));
}

void slice_set_waits(Fold *fold, const Frame *frame, const uint64_t *waits)
{
    for (int kind = 0; frame->slice && kind < WAIT_KINDS; kind++)
        column_put(fold, &fold->slices->waits[kind], 8, frame->slice - 1, waits[kind]);
}

void slice_set_parent(Fold *fold, const Frame *frame, const Frame *cause)
{
    Slices *self = fold->slices;
    if (frame->slice)
        PUT(parent, frame->slice - 1, cause->slice_id);
}

static bool is_small(const Fold *fold, const Slices *self, const Frame *frame, uint64_t elapsed)
{
    for (int m = TIME; self->costliest && m < fold->measures; m++)
        if (frame->sums[m] + column_get(&self->caused[m], 8, frame->slice - 1) > self->threshold[m])
            return false;
    return elapsed <= self->threshold[ELAPSED];
}

static unsigned reasons_of(const Frame *frame)
{
    unsigned reasons = frame->incomplete == UINT64_MAX ? BIT(UNFINISHED) : 0;
    for (int reason = 0; reason < REASONS; reason++)
        reasons |= frame->marks.of[reason] ? BIT(reason) : 0;
    return reasons ?: BIT(UNREAD);
}

void slice_close(Fold *fold, Frame *frame)
{
    Slices *self = fold->slices;
    if (!frame->slice)
        return;
    size_t row = frame->slice - 1;
    uint64_t elapsed = time_between(frame->began, frame->left), absent = 0;
    bool is_before_window = fold->window.is_before_begin || (frame->serial <= fold->window.last_serial && !elapsed);
    self->open--;
    bool is_unwanted = is_before_window || (self->dropped && is_small(fold, self, frame, elapsed));
    frame->slice = 0;
    if (unlikely(is_unwanted) && row + 1 == self->count) {
        clear_rows(self, row, self->count--);
        self->dropped += !is_before_window;
        return;
    }
    for (int m = TIME; m < fold->measures; m++) {
        column_put(fold, &self->total[m], 8, row, frame->sums[m]);
        if (unlikely(frame->marks.of[UNREAD] & BIT(m)) && !frame->sums[m])
            absent |= BIT(m);
    }
    PUT(end, row, frame->began + elapsed);
    PUT(unfinished, row, frame->incomplete == UINT64_MAX);
    PUT(inexact, row, frame->incomplete | frame->marks.any);
    PUT(absent, row, absent);
    PUT(reasons, row, unlikely(frame->incomplete | frame->marks.any) ? reasons_of(frame) : 0);
    if (fold->step && fold->step->action == SPAN_END && fold->event->values[fold->step->id].u == frame->identity)
        put_fields(fold, self, row);
}

/* Drop the slices that ended before the window. slice_close can drop a slice only if it is the last row. */
static void drop_early(Fold *fold, Slices *self)
{
    size_t kept = 0;
    for (size_t row = 0; row < self->count; row++) {
        if ((int64_t)GET(end, row) <= fold->window.begin)
            continue;
        for (size_t i = 0; kept < row && i < self->column_count; i++) {
            size_t width = width_of(self, i);
            column_put(fold, &self->columns[i], width, kept, column_get(&self->columns[i], width, row));
        }
        kept++;
    }
    self->count = kept;
}

PyObject *slices_result(Fold *fold)
{
#define NAME(name, width) #name " "
    Slices *self = fold->slices;
    if (fold->window.last_serial)
        drop_early(fold, self);
    /* From here on the columns hold the whole of `caused`. */
    for (int m = TIME; m < fold->measures; m++)
        for (size_t row = 0; self->caused[m].size && row < self->count; row++)
            column_put(fold, &self->caused[m], 8, row,
                       column_get(&self->caused[m], 8, row) + column_get(&self->total[m], 8, row));
    PyObject *type = column_type_new(), *columns = type ? PyList_New(self->column_count) : NULL;
    for (size_t i = 0; columns && i < self->column_count; i++) {
        PyObject *column = column_export(&self->columns[i], self->count * width_of(self, i), type);
        if (column)
            PyList_SET_ITEM(columns, i, column);
        else
            Py_CLEAR(columns);
    }
    size_t text_size = column_get(&self->text_offsets, 8, self->text_count);
    PyObject *bytes = columns ? column_export(&self->text_bytes, text_size, type) : NULL;
    PyObject *offsets = bytes ? column_export(&self->text_offsets, 8 * (self->text_count + 1), type) : NULL;
    Py_XDECREF(type);
    return Py_BuildValue("nnsNNN", (Py_ssize_t)self->count, (Py_ssize_t)self->dropped, FIXED(NAME), columns, bytes,
                         offsets);
}
