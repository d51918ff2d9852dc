/* The Meter type: what a reader's counters count in nested blocks on one thread.
 *
 * A snapshot is an array of words. It has the time and the two values of `extra`. Then for each group, it has the
 * outcome of the read, the times enabled and running, and the values. The gain is the difference of two snapshots.
 */
#include "module.h"

#define SNAPSHOT_HEAD 3
#define GROUP_HEAD 3

/* Mapped reads save two read() calls for each block, but make each page fault slower. They are faster overall below
 * about two faults for each block, including the faults between blocks. */
#define REVIEW_ENTRIES 256
#define REVIEW_FAULTS 512

_Thread_local uint64_t thread_serial;
static uint64_t last_serial;

static void lay_out(Meter *self)
{
    size_t word = self->words = SNAPSHOT_HEAD;

    self->revision = self->reader->revision;
    for_each_group (&self->reader->core, group)
        self->words += GROUP_HEAD + group->size;
    if (!(self->is_outcome = PyMem_Calloc(self->words, sizeof(bool))))
        return;
    for_each_group (&self->reader->core, group) {
        self->is_outcome[word] = true;
        word += GROUP_HEAD + group->size;
    }
}

static PyObject *meter_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"reader", "owner", "extra", NULL};
    PyObject *owner, *extra = Py_None;
    PyTypeObject *reader_type = state_of(type)->reader_type;
    Reader *reader;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O!O|O", names, reader_type, &reader, &owner, &extra))
        return NULL;
    Meter *self = (Meter *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->reader = (Reader *)Py_NewRef(reader);
    self->owner = Py_NewRef(owner);
    self->extra = extra == Py_None ? NULL : Py_NewRef(extra);
    if (!thread_serial)
        thread_serial = fetch_add(last_serial, 1) + 1;
    self->thread = thread_serial;
    LOCK(reader);
    lay_out(self);
    UNLOCK();
    if (!self->is_outcome || !(self->gain = PyMem_Malloc(self->words * sizeof(uint64_t)))) {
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
    PyMem_Free(self->is_outcome);
    PyMem_Free(self->starts);
    object_free(self);
}

static bool call_extra(Meter *self, unsigned long long values[2])
{
    PyObject *result = PyObject_CallNoArgs(self->extra);
    bool good = result && PyArg_Parse(result, "(KK)", &values[0], &values[1]);

    Py_XDECREF(result);
    return good;
}

static inline bool is_usable(const Meter *self)
{
    return meter_is_open(self) || PyErr_Format(PyExc_ValueError, "the meter's counters are closed");
}

/* Returns false if some group has a problem. */
static always_inline bool snapshot(Meter *self, uint64_t *words)
{
    struct reader *reader = &self->reader->core;
    bool is_whole = true;

    reader_read(reader, words[0] = clock_now(), true);
    words += SNAPSHOT_HEAD;
    for_each_group (reader, group) {
        is_whole &= !group->problem;
        *words++ = group->problem;
        *words++ = group->enabled;
        *words++ = group->running;
        for_each_member (group, member)
            *words++ = member->value;
    }
    return is_whole;
}

/* Take the snapshot again, so that a problem from before the block does not affect it. The first retry may still report
 * a problem that is over, such as counters that were disabled and then enabled again. */
static never_inline void retry_snapshot(Meter *self, uint64_t *words)
{
    for (int attempt = 0; attempt < 2; attempt++) {
        reader_retry(&self->reader->core);
        if (snapshot(self, words))
            return;
    }
}

/* The page faults that the software groups have counted. Each writes a record while its group is mapped. */
static uint64_t ring_hits(const Reader *reader)
{
    uint64_t hits = 0;

    for_each_group (&reader->core, group)
        for_each_member (group, member)
            if (member->way == WAY_RING && group_has_descriptor(group))
                hits += member->value;
    return hits;
}

/* Choose between mapped reads and read(). Call this only between blocks, since a ring counts from when it is mapped. */
static void choose_read_method(Meter *self)
{
    /* Also look early if the reader has called the kernel, as it does after the time that many faults take. */
    if (++self->entries < REVIEW_ENTRIES && self->reviewed_ns == self->reader->core.checked_ns)
        return;
    self->reviewed_ns = self->reader->core.checked_ns;
    bool is_faster = ring_hits(self->reader) - self->hits_at_review <= REVIEW_FAULTS;
    if (is_faster && self->entries < REVIEW_ENTRIES)
        return;
    if (is_faster != self->uses_pages) {
        reader_use_pages(self->reader, self->uses_pages = is_faster);
        snapshot(self, self->gain);
    }
    self->entries = 0;
    self->hits_at_review = ring_hits(self->reader);
}

static always_inline int start_block(Meter *self)
{
    unsigned long long extra[2] = {0};

    if ((self->extra && !call_extra(self, extra)) || !is_usable(self))
        return -1;
    self->finished = false;
    self->pending = NULL;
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
        choose_read_method(self);
    uint64_t *start = self->starts + self->depth++ * self->words;
    start[1] = extra[0];
    start[2] = extra[1];
    if (unlikely(!snapshot(self, start) || disabling_suspected(&self->reader->core)) && self->depth == 1)
        retry_snapshot(self, start);
    return 0;
}

PyObject *meter_start(Meter *self, PyObject *result)
{
    int outcome;

    LOCK(self->reader);
    outcome = start_block(self);
    UNLOCK();
    Py_DECREF(self);
    return outcome < 0 ? NULL : Py_NewRef(result);
}

/* Take the snapshot that ends a block at one level of nesting. The start is subtracted later, on demand. */
static always_inline int measure(Meter *self, size_t level)
{
    unsigned long long extra[2] = {0};

    if (!is_usable(self))
        return -1;
    self->finished = false; /* Other threads may look while `extra` runs. */
    snapshot(self, self->gain);
    if (self->extra && !call_extra(self, extra))
        return -1;
    self->pending = self->starts + level * self->words;
    self->gain[1] = extra[0];
    self->gain[2] = extra[1];
    return 0;
}

static void subtract_start(Meter *self)
{
    const uint64_t *start = self->pending;

    for (size_t word = 0; start && word < self->words; word++) {
        if (!self->is_outcome[word])
            self->gain[word] -= start[word];
        else if (start[word] != PROBLEM_NONE)
            self->gain[word] = start[word];
    }
    self->pending = NULL;
}

PyObject *meter_stop(Meter *self, PyObject *result)
{
    int outcome = 0;

    LOCK(self->reader);
    /* With no depth, the block began on another thread. */
    self->finished = self->depth && (outcome = measure(self, --self->depth)) == 0;
    UNLOCK();
    Py_DECREF(self);
    return outcome < 0 ? NULL : Py_NewRef(result);
}

static PyObject *list_gain(Meter *self)
{
    if (!self->finished) {
        if (!self->depth || !meter_is_here(self))
            Py_RETURN_NONE;
        if (measure(self, self->depth - 1) < 0)
            return NULL;
    }
    subtract_start(self);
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

static PyObject *meter_gain(Meter *self, PyObject *Py_UNUSED(none))
{
    PyObject *list;

    LOCK(self->reader);
    list = list_gain(self);
    UNLOCK();
    return list;
}

static PyObject *store_gain(Meter *self, PyObject *list)
{
    if (!PyList_Check(list) || (size_t)PyList_GET_SIZE(list) != self->words)
        return PyErr_Format(PyExc_ValueError, "expected a list as gain() gives it");
    for (size_t i = 0; i < self->words; i++)
        if ((self->gain[i] = PyLong_AsLongLong(PyList_GET_ITEM(list, i))) == UINT64_MAX && PyErr_Occurred())
            return NULL;
    self->pending = NULL;
    self->finished = true;
    Py_RETURN_NONE;
}

static PyObject *meter_set_gain(Meter *self, PyObject *list)
{
    PyObject *result;

    LOCK(self->reader);
    result = store_gain(self, list);
    UNLOCK();
    return result;
}

static PyObject *meter_owner(Meter *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->owner);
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

static PyGetSetDef attributes[] = {{.name = "owner", .get = (getter)meter_owner}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, meter_new},
    {Py_tp_dealloc, meter_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec meter_spec = {MODULE_NAME ".Meter", sizeof(Meter), .flags = TYPE_FLAGS, .slots = slots};
