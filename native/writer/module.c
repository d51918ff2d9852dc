/* The extension module of the user domain's writer. */
#include "writer.h"

static void after_fork(void)
{
    streams_after_fork();
    threads_after_fork();
    runtime_after_fork();
    board.stale = true;
    board.next_tick = 0;
    board.epoch++;
}

static PyObject *attach(PyObject *Py_UNUSED(module), PyObject *object)
{
    Py_XSETREF(runtime, Py_NewRef(object));
    Py_RETURN_NONE;
}

static PyObject *recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(is_recording());
}

static PyMethodDef methods[] = {
    {"attach", attach, METH_O, NULL},
    {"attach_spans", spans_attach, METH_O, NULL},
    {"collection_callback", collection_callback, METH_VARARGS, NULL},
    {"watch", board_watch, METH_O, NULL},
    {"refresh", board_refresh, METH_NOARGS, NULL},
    {"is_recording", recording, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.writer", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit_writer(void)
{
    if ((errno = threads_init()) || (errno = pthread_atfork(NULL, NULL, after_fork)))
        return PyErr_SetFromErrno(PyExc_OSError);
    PyObject *module = PyModule_Create(&definition);
    if (module
        && (PyModule_AddType(module, &Stream_Type) || PyModule_AddType(module, &Binding_Type)
            || PyModule_AddType(module, &Source_Type) || PyModule_AddType(module, &Span_Type)
            || PyModule_AddFunctions(module, call_methods) || PyModule_AddIntMacro(module, MAX_FIELDS)
            || PyModule_AddIntMacro(module, MAX_CONTEXTS) || contexts_init(module) || spans_init()))
        Py_CLEAR(module);
    return module;
}
