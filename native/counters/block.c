/* The Block type: the `with` statement of pmutrace.count, which runs no Python while it stays on one thread. */
#include "module.h"

#include <structmember.h>

typedef struct {
    PyObject_HEAD
    Meter *meter; /* The one last used. */
} Block;

static void block_dealloc(Block *self)
{
    Py_XDECREF(self->meter);
    Py_TYPE(self)->tp_free(self);
}

/* A new reference to the calling thread's meter, or to None if it has none and is not entering. */
static PyObject *meter_for(Block *self, bool entering)
{
    if (self->meter && meter_is_here(self->meter))
        return Py_NewRef(self->meter);
    PyObject *meter = PyObject_CallMethod((PyObject *)self, "_meter_here", "O", entering ? Py_True : Py_False);

    if (meter && Py_IS_TYPE(meter, &MeterType)) {
        Py_XSETREF(self->meter, (Meter *)Py_NewRef(meter));
    } else if (meter && (entering || meter != Py_None)) {
        Py_DECREF(meter);
        return PyErr_Format(PyExc_TypeError, "_meter_here must give a Meter");
    }
    return meter;
}

static PyObject *block_enter(Block *self, PyObject *Py_UNUSED(none))
{
    PyObject *meter = meter_for(self, true);
    bool good = meter && meter_start((Meter *)meter) == 0;

    Py_XDECREF(meter);
    return good ? Py_NewRef(self) : NULL;
}

static PyObject *block_exit(Block *self, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    PyObject *meter = meter_for(self, false);
    bool good = meter != NULL;

    if (good && meter != Py_None) {
        if (((Meter *)meter)->depth)
            good = meter_stop((Meter *)meter) == 0;
        else
            ((Meter *)meter)->finished = false; /* The block began on another thread. */
    }
    Py_XDECREF(meter);
    return good ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)block_enter, METH_NOARGS, NULL},
    {"__exit__", _PyCFunction_CAST(block_exit), METH_FASTCALL, NULL},
    {0},
};

static PyMemberDef attributes[] = {
    {"_last_meter", T_OBJECT, offsetof(Block, meter), READONLY, NULL},
    {0},
};

PyTypeObject BlockType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pmutrace._native.counters.Block",
    .tp_basicsize = sizeof(Block),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)block_dealloc,
    .tp_methods = methods,
    .tp_members = attributes,
};
