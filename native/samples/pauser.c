/* The Pauser type, which gives Python the functions of pausing.h. It is not thread-safe. */
#include "pauser.h"

typedef struct {
    PyObject_HEAD
    Pausing pausing;
} Pauser;

Pausing *pausing_of(PyObject *object)
{
    if (strcmp(Py_TYPE(object)->tp_name, pauser_spec.name) == 0)
        return &((Pauser *)object)->pausing;
    PyErr_SetString(PyExc_TypeError, "expected a pauser");
    return NULL;
}

static PyObject *pauser_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    long long clock_offset;
    Pauser *self = PyArg_ParseTuple(args, "L", &clock_offset) ? (Pauser *)type->tp_alloc(type, 0) : NULL;

    if (self)
        pausing_init(&self->pausing, clock_offset);
    return (PyObject *)self;
}

static void pauser_dealloc(Pauser *self)
{
    PyTypeObject *type = Py_TYPE(self);

    pausing_destroy(&self->pausing);
    type->tp_free(self);
    Py_DECREF(type);
}

static bool read_offset(PyObject *offsets, const char *name, uint32_t *offset)
{
    PyObject *number = PyObject_GetAttrString(offsets, name);

    if (number)
        *offset = PyLong_AsUnsignedLongMask(number);
    Py_XDECREF(number);
    return !PyErr_Occurred();
}

static PyObject *follow(Pauser *self, PyObject *args)
{
    Runtime runtime;
    PyObject *offsets;
    Py_buffer events;
    unsigned breakpoint_count;
    int pid, tid, error = 0;

    if (!PyArg_ParseTuple(args, "iiKKiOy*I", &pid, &tid, &runtime.address, &runtime.code_type, &runtime.minor,
                          &offsets, &events, &breakpoint_count))
        return NULL;
#define READ(name) read_offset(offsets, #name, &runtime.name) &&
    bool is_read = OFFSETS(READ) read_offset(offsets, "cframe_frame", &runtime.entry_frame) &&
                   read_offset(offsets, "cframe_previous", &runtime.entry_previous);
#undef READ
    if (is_read)
        error = pausing_follow(&self->pausing, pid, tid, &runtime, events.buf, events.len / sizeof(int),
                               breakpoint_count);
    PyBuffer_Release(&events);
    if ((errno = error))
        return PyErr_SetFromErrno(PyExc_OSError);
    return is_read ? Py_NewRef(Py_None) : NULL;
}

static PyObject *has_denied_privilege(Pauser *self, PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(__atomic_load_n(&self->pausing.has_denied_privilege, __ATOMIC_RELAXED));
}

static PyObject *has_ended(Pauser *self, PyObject *args)
{
    int tid;

    return PyArg_ParseTuple(args, "i", &tid) ? PyBool_FromLong(pausing_has_ended(&self->pausing, tid)) : NULL;
}

static PyObject *release(Pauser *self, PyObject *args)
{
    int tid;

    if (!PyArg_ParseTuple(args, "i", &tid))
        return NULL;
    pausing_release(&self->pausing, tid);
    Py_RETURN_NONE;
}

static PyObject *forget(Pauser *self, PyObject *args)
{
    int tid;

    if (!PyArg_ParseTuple(args, "i", &tid))
        return NULL;
    pausing_forget(&self->pausing, tid);
    Py_RETURN_NONE;
}

static PyObject *take_codes(Pauser *self, PyObject *args)
{
    Codes *codes = &self->pausing.codes;
    int forgets;

    if (!PyArg_ParseTuple(args, "p", &forgets))
        return NULL;
    pthread_mutex_lock(&codes->lock);
    Definition *each = codes->untaken;
    codes->untaken = NULL;
    if (forgets)
        pair_clear(&codes->defined);
    pthread_mutex_unlock(&codes->lock);
    PyObject *all = PyList_New(0);
    for (Definition *next; each; each = next) {
        PyObject *item = all ? Py_BuildValue("K(y#i)(y#i)iy#", (unsigned long long)each->code, each->name.bytes,
                                             each->name.size, each->name.kind, each->file.bytes, each->file.size,
                                             each->file.kind, each->first_line, each->lines.bytes, each->lines.size)
                             : NULL;
        if (!item || PyList_Append(all, item) < 0)
            Py_CLEAR(all);
        Py_XDECREF(item);
        next = each->next;
        definition_free(each);
    }
    return all;
}

static PyMethodDef methods[] = {
    {"follow", (PyCFunction)follow, METH_VARARGS, NULL},
    {"has_denied_privilege", (PyCFunction)has_denied_privilege, METH_NOARGS, NULL},
    {"has_ended", (PyCFunction)has_ended, METH_VARARGS, NULL},
    {"release", (PyCFunction)release, METH_VARARGS, NULL},
    {"forget", (PyCFunction)forget, METH_VARARGS, NULL},
    {"take_codes", (PyCFunction)take_codes, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {{Py_tp_new, pauser_new}, {Py_tp_dealloc, pauser_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec pauser_spec = {
    .name = "pmutrace._native.samples.Pauser",
    .basicsize = sizeof(Pauser),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};
