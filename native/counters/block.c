/* The Block type: the `with` statement of pmutrace.count. It runs no Python code while one thread uses it. */
#include "compat.h"
#include "module.h"

typedef struct {
    PyObject_HEAD
    Meter *meter; /* The one last used. */
    PyObject *on_enter, *on_exit; /* Both are set, or neither. They run inside the counted block. */
} Block;

static void block_dealloc(Block *self)
{
    Py_XDECREF(self->meter);
    Py_XDECREF(self->on_enter);
    Py_XDECREF(self->on_exit);
    object_free(self);
}

static PyObject *block_last_meter(Block *self, void *Py_UNUSED(closure))
{
    PyObject *meter;

    LOCK(self);
    meter = Py_NewRef(self->meter ? (PyObject *)self->meter : Py_None);
    UNLOCK();
    return meter;
}

static void remember(Block *self, PyObject *meter)
{
    Meter *earlier;

    LOCK(self);
    earlier = self->meter;
    self->meter = (Meter *)Py_NewRef(meter);
    UNLOCK();
    Py_XDECREF(earlier);
}

/* A new reference to the calling thread's meter, or to None if it has none and is not entering. */
static always_inline PyObject *meter_for(Block *self, bool entering)
{
    PyObject *meter = block_last_meter(self, NULL);

    if (meter != Py_None && meter_is_here((Meter *)meter))
        return meter;
    Py_DECREF(meter);
    meter = PyObject_CallMethod((PyObject *)self, "_meter_here", "O", entering ? Py_True : Py_False);
    if (meter && Py_IS_TYPE(meter, state_of(Py_TYPE(self))->meter_type)) {
        remember(self, meter);
    } else if (meter && (entering || meter != Py_None)) {
        Py_DECREF(meter);
        return PyErr_Format(PyExc_TypeError, "_meter_here must give a Meter");
    }
    return meter;
}

static always_inline PyObject *stop_meter(Block *self)
{
    PyObject *meter = meter_for(self, false);

    return meter && meter != Py_None ? meter_stop((Meter *)meter, Py_None) : meter;
}

/* If the hook raises an exception, the meter's block ends. */
static never_inline bool call_hook(Block *self, PyObject *hook)
{
    PyObject *result = PyObject_CallNoArgs(hook);

    if (result) {
        Py_DECREF(result);
        return true;
    }
    PyObject *exception = exception_take();

    Py_XDECREF(stop_meter(self));
    exception_restore(exception);
    return false;
}

static PyObject *block_enter(Block *self, PyObject *Py_UNUSED(none))
{
    PyObject *meter = meter_for(self, true);
    PyObject *result = meter ? meter_start((Meter *)meter, (PyObject *)self) : NULL;

    if (unlikely(self->on_enter) && result && !call_hook(self, self->on_enter))
        Py_CLEAR(result);
    return result;
}

static PyObject *block_exit(Block *self, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    return unlikely(self->on_exit) && !call_hook(self, self->on_exit) ? NULL : stop_meter(self);
}

static PyObject *block_set_hooks(Block *self, PyObject *args)
{
    PyObject *on_enter, *on_exit;

    if (!PyArg_ParseTuple(args, "OO", &on_enter, &on_exit))
        return NULL;
    Py_XSETREF(self->on_enter, Py_NewRef(on_enter));
    Py_XSETREF(self->on_exit, Py_NewRef(on_exit));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)block_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))block_exit, METH_FASTCALL, NULL},
    {"_set_hooks", (PyCFunction)block_set_hooks, METH_VARARGS, NULL},
    {0},
};

static PyGetSetDef attributes[] = {{.name = "_last_meter", .get = (getter)block_last_meter}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, PyType_GenericNew},
    {Py_tp_dealloc, block_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, attributes},
    {0},
};

PyType_Spec block_spec = {
    MODULE_NAME ".Block", sizeof(Block), .flags = TYPE_FLAGS | Py_TPFLAGS_BASETYPE, .slots = slots,
};
