/* What pmutrace/isolation.py cannot do in Python. isolation.pyi describes each function. */
#include "compat.h"
#include "module_slots.h"

/* Enough for the deepest chain of private imports. */
#define SPARE_FRAMES 400

typedef struct {
    PyObject_HEAD
    PyObject *function;
} Spare;

static PyObject *spare_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *function;
    Spare *self = PyArg_ParseTuple(args, "O", &function) ? (Spare *)type->tp_alloc(type, 0) : NULL;

    if (self)
        self->function = Py_NewRef(function);
    return (PyObject *)self;
}

static int spare_traverse(Spare *self, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(self->function);
    return 0;
}

static void spare_dealloc(Spare *self)
{
    PyTypeObject *type = Py_TYPE(self);

    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->function);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *spare_call(Spare *self, PyObject *args, PyObject *keywords)
{
    recursion_allow(PyThreadState_Get(), SPARE_FRAMES);
    PyObject *result = PyObject_Call(self->function, args, keywords);
    recursion_allow(PyThreadState_Get(), -SPARE_FRAMES);
    return result;
}

static PyObject *spare_bind(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(type))
{
    return instance && instance != Py_None ? PyMethod_New(self, instance) : Py_NewRef(self);
}

/* The name, the documentation and the signature are the function's. */
static PyObject *spare_attribute(Spare *self, PyObject *name)
{
    if (PyUnicode_CompareWithASCIIString(name, "__wrapped__") == 0)
        return Py_NewRef(self->function);
    return PyObject_GetAttr(self->function, name);
}

static PyType_Spec spare_spec = {
    .name = "pmutrace._native.isolation.with_spare_frames",
    .basicsize = sizeof(Spare),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .slots = (PyType_Slot[]){
        {Py_tp_new, spare_new},
        {Py_tp_traverse, spare_traverse},
        {Py_tp_dealloc, spare_dealloc},
        {Py_tp_call, spare_call},
        {Py_tp_descr_get, spare_bind},
        {Py_tp_getattro, spare_attribute},
        {0},
    },
};

static PyObject *original_names(PyObject *Py_UNUSED(self), PyObject *module)
{
    PyModuleDef *definition = PyModule_Check(module) ? PyModule_GetDef(module) : NULL;

    if (!definition)
        Py_RETURN_NONE;
    PyObject *names = PyDict_Copy(PyModule_GetDict(module));

    for (PyMethodDef *method = definition->m_methods; names && method && method->ml_name; method++) {
        PyObject *function = PyCFunction_New(method, module);

        if (!function || PyDict_SetItemString(names, method->ml_name, function) < 0)
            Py_CLEAR(names);
        Py_XDECREF(function);
    }
    return names;
}

static bool is_catching_foreign_exception(PyObject *builtins)
{
    PyObject *error = PyErr_GetHandledException();
    PyObject *traceback = error ? PyException_GetTraceback(error) : NULL;
    PyTracebackObject *step = (PyTracebackObject *)traceback;
    bool foreign = false;

    /* If the traceback starts in another frame, this is an older exception that an outer frame is handling. */
    if (step && step->tb_frame == PyEval_GetFrame()) {
        while (!foreign && (step = step->tb_next)) {
            PyObject *theirs = PyFrame_GetBuiltins(step->tb_frame);

            foreign = theirs != builtins && theirs != PyEval_GetBuiltins();
            Py_XDECREF(theirs);
        }
    }
    Py_XDECREF(traceback);
    Py_XDECREF(error);
    return foreign;
}

static PyObject *find_exception(PyObject *settings, PyObject *name)
{
    PyObject *builtins = PyTuple_GET_ITEM(settings, 0);

    if (is_catching_foreign_exception(builtins))
        return Py_NewRef(PyTuple_GET_ITEM(settings, 1));
    return PyObject_GetItem(builtins, name);
}

static PyObject *exception_finder(PyObject *Py_UNUSED(self), PyObject *args)
{
    static PyMethodDef method = {"find_exception", find_exception, METH_O, NULL};
    PyObject *builtins, *stand_in;

    return PyArg_ParseTuple(args, "OO", &builtins, &stand_in) ? PyCFunction_New(&method, args) : NULL;
}

static PyObject *run_file(PyObject *self, PyObject *args)
{
    PyObject *name, *path, *builtins, *result = NULL;

    if (!PyArg_ParseTuple(args, "UO&O", &name, PyUnicode_FSConverter, &path, &builtins))
        return NULL;
    PyObject *module = PyModule_NewObject(name);
    PyObject *names = module ? original_names(self, builtins) : NULL;

    if (names && PyModule_AddObjectRef(module, "__builtins__", names) == 0) {
        PyObject *globals = PyModule_GetDict(module);
        FILE *file = fopen(PyBytes_AS_STRING(path), "rbe");

        recursion_allow(PyThreadState_Get(), SPARE_FRAMES);
        if (file)
            result = PyRun_FileEx(file, PyBytes_AS_STRING(path), Py_file_input, globals, globals, 1);
        else
            PyErr_SetFromErrnoWithFilename(PyExc_OSError, PyBytes_AS_STRING(path));
        recursion_allow(PyThreadState_Get(), -SPARE_FRAMES);
    }
    if (!result)
        Py_CLEAR(module);
    Py_XDECREF(result);
    Py_XDECREF(names);
    Py_DECREF(path);
    return module;
}

static int fill(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&spare_spec);
    int result = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;

    Py_XDECREF(type);
    return result;
}

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.isolation",
    .m_methods = (PyMethodDef[]){
        {"original_names", original_names, METH_O, NULL},
        {"exception_finder", exception_finder, METH_VARARGS, NULL},
        {"run_file", run_file, METH_VARARGS, NULL},
        {0},
    },
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, fill}, ISOLATED_MODULE_SLOTS},
};

PyMODINIT_FUNC PyInit_isolation(void)
{
    return PyModuleDef_Init(&definition);
}
