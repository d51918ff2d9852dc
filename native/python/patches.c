/* Replace the functions behind methods and slots. */
#include "patches.h"

/* All interpreters share the C functions, so only the first one to get here applies a patch. */
static bool claim(void *original, void *code)
{
    void *none = NULL;

    return __atomic_compare_exchange_n((void **)original, &none, code, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

void patch_method(PyMethodDef *methods, const char *name, int flags, PyCFunction *original, PyCFunction code)
{
    for (PyMethodDef *method = methods; method && method->ml_name; method++)
        if (!strcmp(method->ml_name, name) && method->ml_flags == flags && claim(original, method->ml_meth))
            store_release(method->ml_meth, code);
}

static void patch_subclasses(PyTypeObject *type, initproc original, initproc code)
{
    PyObject *subclasses = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", type);

    if (type->tp_init == original)
        store_release(type->tp_init, code);
    for (Py_ssize_t i = 0; subclasses && i < PyList_GET_SIZE(subclasses); i++)
        patch_subclasses((PyTypeObject *)PyList_GET_ITEM(subclasses, i), original, code);
    Py_XDECREF(subclasses);
    PyErr_Clear();
}

void patch_init(struct agent *agent, PyTypeObject *type, initproc *original, initproc code)
{
    PyObject *wrapper = type->tp_dict ? dict_get(type->tp_dict, agent->names.__init__) : NULL;
    void **target = wrapper ? slot_wrapper_target(wrapper) : NULL;

    if (target && (claim(original, *target) || *target == (void *)*original)) {
        store_release(*target, (void *)code);
        patch_subclasses(type, *original, code);
    }
    Py_XDECREF(wrapper);
}

/* A method that is not an ordinary function is either wrapped already or mocked. A mock will be removed again. */
void patch_python_method(struct agent *agent, PyObject *type, PyObject *name, vectorcallfunc call)
{
    bool is_class = PyType_Check(type) && PyType_HasFeature((PyTypeObject *)type, Py_TPFLAGS_HEAPTYPE);
    PyObject *method = is_class ? dict_get(((PyTypeObject *)type)->tp_dict, name) : NULL;
    PyObject *wrapper = method && PyFunction_Check(method) ? callback_new(agent, call, method) : NULL;

    if (!wrapper || PyType_Type.tp_setattro(type, name, wrapper) < 0)
        PyErr_Clear();
    Py_XDECREF(wrapper);
    Py_XDECREF(method);
}
