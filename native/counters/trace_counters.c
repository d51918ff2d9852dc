/* The TraceCounters type: the counters that trace events carry, but without a trace. `doctor` and tests use it. */
#include "module.h"

#include "counters/thread_counters.h"

typedef struct {
    PyObject_HEAD
    struct thread_counters *counters; /* NULL once closed. */
    uint64_t *values;
    long long clock_offset;
} TraceCounters;

static PyObject *trace_counters_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"recipe", "may_map", "clock_offset", NULL};
    const char *recipe;
    Py_ssize_t size;
    int may_map;
    long long clock_offset = 0;
    uint32_t slots;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "y#p|L", names, &recipe, &size, &may_map, &clock_offset))
        return NULL;
    if (!counters_check_recipe(recipe, size, &slots))
        return PyErr_Format(PyExc_ValueError, "these bytes are not a valid recipe");
    TraceCounters *self = (TraceCounters *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->clock_offset = clock_offset;
    self->values = PyMem_Calloc(slots, sizeof *self->values);
    if (!self->values || !(self->counters = counters_open(recipe, size, may_map))) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    return (PyObject *)self;
}

static void trace_counters_dealloc(TraceCounters *self)
{
    counters_close(self->counters);
    PyMem_Free(self->values);
    object_free(self);
}

static uint64_t now_for(TraceCounters *self)
{
    const struct reader *reader = &self->counters->reader;

    /* Only the counted thread may use the fast path, and Python may call this from any thread. */
    if (process_is_forked(&reader->process) || !pthread_equal(reader->thread, pthread_self()))
        self->counters->steady_until_ns = 0;
    return clock_now() + self->clock_offset;
}

static PyObject *do_read(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    counters_update(self->counters, now_for(self));
    for (uint32_t i = 0; i < self->counters->slot_count; i++)
        self->values[i] = counters_value(self->counters, i);
    return tuple_of_counts(self->values, self->counters->slot_count);
}

static PyObject *do_pause(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    counters_pause(self->counters, now_for(self));
    Py_RETURN_NONE;
}

static PyObject *do_resume(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    counters_resume(self->counters, now_for(self));
    Py_RETURN_NONE;
}

static PyObject *do_status(TraceCounters *self, PyObject *number)
{
    size_t slot = PyLong_AsSize_t(number);

    if (slot >= self->counters->slot_count)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_IndexError, "no such slot");
    struct counter_status status = counters_status(self->counters, slot);
    return Py_BuildValue("sNN", status.source, PyBool_FromLong(status.is_read), PyBool_FromLong(status.user_only));
}

static PyObject *do_take_news(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(counters_take_news(self->counters));
}

static PyObject *do_should_reopen(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(counters_should_reopen(self->counters));
}

static PyObject *do_system_reads(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    return PyLong_FromUnsignedLongLong(self->counters->reader.system_reads);
}

static PyObject *do_close(TraceCounters *self, PyObject *Py_UNUSED(none))
{
    counters_close(self->counters);
    self->counters = NULL;
    Py_RETURN_NONE;
}

/* Define the method `name`, which calls do_name with the object locked and open. */
#define METHOD(name)                                                                                              \
    static PyObject *method_##name(PyObject *object, PyObject *argument)                                          \
    {                                                                                                             \
        TraceCounters *self = (TraceCounters *)object;                                                            \
        PyObject *result;                                                                                         \
        LOCK(self);                                                                                               \
        result = self->counters ? do_##name(self, argument) : PyErr_Format(PyExc_ValueError, "they are closed"); \
        UNLOCK();                                                                                                 \
        return result;                                                                                            \
    }

METHOD(read)
METHOD(pause)
METHOD(resume)
METHOD(status)
METHOD(take_news)
METHOD(should_reopen)
METHOD(system_reads)
METHOD(close)

static PyObject *get_system_reads(PyObject *self, void *Py_UNUSED(closure))
{
    return method_system_reads(self, NULL);
}

static PyMethodDef methods[] = {
    {"read", method_read, METH_NOARGS, NULL},
    {"pause", method_pause, METH_NOARGS, NULL},
    {"resume", method_resume, METH_NOARGS, NULL},
    {"status", method_status, METH_O, NULL},
    {"take_news", method_take_news, METH_NOARGS, NULL},
    {"should_reopen", method_should_reopen, METH_NOARGS, NULL},
    {"close", method_close, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {{.name = "system_reads", .get = get_system_reads}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, trace_counters_new},
    {Py_tp_dealloc, trace_counters_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec trace_counters_spec = {
    MODULE_NAME ".TraceCounters", sizeof(TraceCounters), .flags = TYPE_FLAGS, .slots = slots,
};
