/* The Meter type: what a reader's counters gain over nested blocks on one thread.
 *
 * A snapshot is the time, the two values of `extra`, then for each group its outcome, both times and its values.
 */
#include "module.h"

#include <structmember.h>

#define SNAPSHOT_HEAD 3
#define GROUP_HEAD 3

/* Mapped pages save two read() calls a block and make each fault dearer, so they pay below some two faults a
 * block. Faults between blocks count too. */
#define REVIEW_ENTRIES 256
#define REVIEW_FAULTS 512

static PyObject *meter_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"reader", "owner", "extra", NULL};
    PyObject *owner, *extra = Py_None;
    Reader *reader;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O|O", names, &ReaderType, &reader, &owner, &extra))
        return NULL;
    Meter *self = (Meter *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->reader = (Reader *)Py_NewRef(reader);
    self->owner = Py_NewRef(owner);
    self->extra = extra == Py_None ? NULL : Py_NewRef(extra);
    self->thread = PyThreadState_GetID(PyThreadState_Get());
    self->group_count = reader->group_count;
    self->words = SNAPSHOT_HEAD;
    for (uint32_t g = 0; g < reader->group_count; g++)
        self->words += GROUP_HEAD + reader->groups[g].size;
    if (!(self->gain = PyMem_Malloc(self->words * sizeof(uint64_t)))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    memset(self->gain, 0xff, self->words * sizeof(uint64_t));
    return (PyObject *)self;
}

static void meter_dealloc(Meter *self)
{
    Py_DECREF(self->reader);
    Py_DECREF(self->owner);
    Py_XDECREF(self->extra);
    PyMem_Free(self->gain);
    PyMem_Free(self->starts);
    Py_TYPE(self)->tp_free(self);
}

static bool call_extra(Meter *self, unsigned long long values[2])
{
    PyObject *result = PyObject_CallNoArgs(self->extra);
    bool good = result && PyArg_Parse(result, "(KK)", &values[0], &values[1]);

    Py_XDECREF(result);
    return good;
}

static bool is_usable(const Meter *self)
{
    return (self->reader->group_count == self->group_count && !reader_is_forked(self->reader))
        || PyErr_Format(PyExc_ValueError, "the meter's counters are closed");
}

static void snapshot(Meter *self, uint64_t *words)
{
    Reader *reader = self->reader;
    uint64_t now = words[0] = counters_now();

    words += SNAPSHOT_HEAD;
    for (struct group *group = reader->groups, *end = group + reader->group_count; group < end; group++) {
        uint64_t reads = reader->system_reads;

        *words++ = group->mapped ? group_read(reader, group, now, true) : group_read_by_call(reader, group, now, true);
        *words++ = group->enabled;
        *words++ = group->running;
        for (uint32_t i = 0; i < group->size; i++)
            *words++ = group->members[i].value;
        if (reads != reader->system_reads && group + 1 < end && group[1].mapped)
            now = counters_now();
    }
}

static uint64_t ring_hits(const Reader *reader)
{
    uint64_t hits = 0;

    for (const struct group *group = reader->groups; group < reader->groups + reader->group_count; group++)
        for (uint32_t i = 0; i < group->size; i++)
            hits += group->members[i].way == WAY_RING ? group->members[i].value : 0;
    return hits;
}

/* Between blocks only: a ring counts from when it is mapped. */
static void review(Meter *self)
{
    bool pays = ring_hits(self->reader) - self->hits_at_review <= REVIEW_FAULTS;

    if (pays && ++self->entries < REVIEW_ENTRIES)
        return;
    if (pays != self->uses_pages) {
        reader_use_pages(self->reader, self->uses_pages = pays);
        snapshot(self, self->gain);
    }
    self->entries = 0;
    self->hits_at_review = ring_hits(self->reader);
}

/* This and meter_stop are flattened: the frames around read() cost 3% of a block. */
__attribute__((flatten)) int meter_start(Meter *self)
{
    unsigned long long extra[2] = {0};

    if ((self->extra && !call_extra(self, extra)) || !is_usable(self))
        return -1;
    if (self->depth == self->capacity) {
        size_t capacity = 2 * self->capacity + 4, size = self->words * sizeof(uint64_t);
        uint64_t *starts = PyMem_Realloc(self->starts, capacity * size);

        if (!starts)
            return PyErr_NoMemory(), -1;
        memset(starts + self->depth * self->words, 0xff, (capacity - self->depth) * size);
        self->starts = starts;
        self->capacity = capacity;
    }
    if (!self->depth)
        review(self);
    uint64_t *start = self->starts + self->depth++ * self->words;
    self->finished = false;
    start[1] = extra[0];
    start[2] = extra[1];
    snapshot(self, start);
    return 0;
}

/* Work out the gain since the start at one level of nesting. */
static int measure(Meter *self, size_t level)
{
    uint64_t *gain = self->gain;
    unsigned long long extra[2] = {0};

    if (!is_usable(self))
        return -1;
    snapshot(self, gain);
    const uint64_t *start = self->starts + level * self->words;
    uint64_t extra_before[2] = {start[1], start[2]};
    size_t word = SNAPSHOT_HEAD;

    gain[0] -= start[0];
    for (uint32_t g = 0; g < self->group_count; g++) {
        size_t end = word + GROUP_HEAD + self->reader->groups[g].size;

        if (start[word] != READ_DONE)
            gain[word] = start[word];
        while (++word < end)
            gain[word] -= start[word];
    }
    if (self->extra && !call_extra(self, extra))
        return -1;
    gain[1] = extra[0] - extra_before[0];
    gain[2] = extra[1] - extra_before[1];
    return 0;
}

__attribute__((flatten)) int meter_stop(Meter *self)
{
    int result = measure(self, --self->depth);

    self->finished = result == 0;
    return result;
}

static PyObject *meter_gain(Meter *self, PyObject *Py_UNUSED(none))
{
    if (!self->finished) {
        if (!self->depth || !meter_is_here(self))
            Py_RETURN_NONE;
        if (measure(self, self->depth - 1) < 0)
            return NULL;
    }
    PyObject *list = PyList_New(self->words);
    for (size_t i = 0; list && i < self->words; i++) {
        PyObject *word = PyLong_FromLongLong(self->gain[i]);

        if (word)
            PyList_SET_ITEM(list, i, word);
        else
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *meter_set_gain(Meter *self, PyObject *list)
{
    if (!PyList_Check(list) || (size_t)PyList_GET_SIZE(list) != self->words)
        return PyErr_Format(PyExc_ValueError, "expected a list as gain() gives it");
    for (size_t i = 0; i < self->words; i++)
        if ((self->gain[i] = PyLong_AsLongLong(PyList_GET_ITEM(list, i))) == UINT64_MAX && PyErr_Occurred())
            return NULL;
    self->finished = true;
    Py_RETURN_NONE;
}

static PyObject *meter_here(Meter *self, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(meter_is_here(self));
}

static PyMethodDef methods[] = {
    {"gain", (PyCFunction)meter_gain, METH_NOARGS, NULL},
    {"set_gain", (PyCFunction)meter_set_gain, METH_O, NULL},
    {"is_here", (PyCFunction)meter_here, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef attributes[] = {
    {"owner", T_OBJECT, offsetof(Meter, owner), READONLY, NULL},
    {0},
};

PyTypeObject MeterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pmutrace._native.counters.Meter",
    .tp_basicsize = sizeof(Meter),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = meter_new,
    .tp_dealloc = (destructor)meter_dealloc,
    .tp_methods = methods,
    .tp_members = attributes,
};
