/* Record garbage collections. A callback in Python could run a signal handler, whose exception gc would drop. */
#include "writer.h"

/* Each field but the last, which is the tid, is an item of `details`. */
static PyObject *on_collection(PyObject *sources, PyObject *args)
{
    const char *phase;
    PyObject *details, *values[MAX_FIELDS];

    if (!PyArg_ParseTuple(args, "sO!", &phase, &PyDict_Type, &details))
        return NULL;
    Source *source = (Source *)PyTuple_GET_ITEM(sources, strcmp(phase, "start") != 0);
    Py_ssize_t last = source->field_count - 1;
    Thread *thread = is_recording() ? thread_current() : NULL;
    if (!thread)
        Py_RETURN_NONE;
    for (Py_ssize_t i = 0; i < last; i++)
        if (!(values[i] = PyDict_GetItem(details, PyTuple_GET_ITEM(source->fields, i))))
            values[i] = Py_None;
    if (!(values[last] = PyLong_FromLong(thread->tid)))
        return NULL;
    source_hit(source, values, source->field_count, NULL);
    Py_DECREF(values[last]);
    Py_RETURN_NONE;
}

PyObject *collection_callback(PyObject *Py_UNUSED(module), PyObject *sources)
{
    static PyMethodDef method = {"pmutrace_on_collection", on_collection, METH_VARARGS, NULL};
    PyObject *begin, *end;

    if (!PyArg_ParseTuple(sources, "O!O!", &Source_Type, &begin, &Source_Type, &end))
        return NULL;
    return PyCFunction_New(&method, sources);
}
