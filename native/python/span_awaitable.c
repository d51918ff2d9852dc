/* The Finished type, which span_awaitable.h describes. */
#include "span_awaitable.h"

typedef struct {
    PyObject_HEAD
    PyObject *result;
} Finished;

static PyObject *next(Finished *self)
{
    if (self->result != Py_None)
        PyErr_SetObject(PyExc_StopIteration, self->result);
    return NULL;
}

static void dealloc(Finished *self)
{
    PyTypeObject *type = Py_TYPE(self);

    Py_DECREF(self->result);
    type->tp_free(self);
    Py_DECREF(type);
}

PyObject *finished_new(struct agent *agent, PyObject *result)
{
    Finished *self = PyObject_New(Finished, (PyTypeObject *)agent->finished);

    if (self)
        self->result = result;
    else
        Py_DECREF(result);
    return (PyObject *)self;
}

int finished_init(struct agent *agent)
{
    PyType_Spec spec = {
        .name = "pmutrace._native.tracer.Finished",
        .basicsize = sizeof(Finished),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = (PyType_Slot[]){{Py_am_await, PyObject_SelfIter}, {Py_tp_iter, PyObject_SelfIter},
            {Py_tp_iternext, next}, {Py_tp_dealloc, dealloc}, {0}},
    };

    return (agent->finished = PyType_FromSpec(&spec)) ? 0 : -1;
}
