/* The Callback type, which callback.h describes. */
#include "callback.h"

PyObject *callback_new(struct agent *agent, vectorcallfunc call, PyObject *wrapped)
{
    Callback *self = PyObject_GC_New(Callback, agent->callback_type);

    if (self) {
        self->call = call;
        self->agent = agent;
        self->wrapped = Py_XNewRef(wrapped);
        PyObject_GC_Track(self);
    }
    return (PyObject *)self;
}

static int traverse(Callback *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->wrapped);
    return 0;
}

static void dealloc(Callback *self)
{
    PyTypeObject *type = Py_TYPE(self);

    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->wrapped);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* All attributes come from the wrapped method, even `__class__`, so that `inspect` and `mock` treat this object as that
 * function. */
static PyObject *get_attribute(Callback *self, PyObject *name)
{
    if (!self->wrapped || !PyUnicode_CompareWithASCIIString(name, "__call__")
        || !PyUnicode_CompareWithASCIIString(name, "__get__"))
        return PyObject_GenericGetAttr((PyObject *)self, name);
    return PyObject_GetAttr(self->wrapped, name);
}

static PyObject *represent(Callback *self)
{
    return self->wrapped ? PyObject_Repr(self->wrapped) : PyBaseObject_Type.tp_repr((PyObject *)self);
}

static PyMemberDef members[] = {
    {"__vectorcalloffset__", T_PYSSIZET, offsetof(Callback, call), READONLY, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_call, PyVectorcall_Call},
    {Py_tp_descr_get, bind},
    {Py_tp_getattro, get_attribute},
    {Py_tp_repr, represent},
    {Py_tp_members, members},
    {Py_tp_traverse, traverse},
    {Py_tp_dealloc, dealloc},
    {0},
};

static PyType_Spec spec = {
    .name = "pmutrace._native.tracer.Callback",
    .basicsize = sizeof(Callback),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR
        | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};

int callbacks_init(struct agent *agent)
{
    return (agent->callback_type = (PyTypeObject *)PyType_FromSpec(&spec)) ? 0 : -1;
}
