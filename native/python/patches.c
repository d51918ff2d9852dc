/* Replace the functions behind methods and slots. */
#include "patches.h"

/* Interpreters share C code, so one of them claims each patch. */
static bool claim(void *plain, void *code)
{
    void *none = NULL;

    return __atomic_compare_exchange_n((void **)plain, &none, code, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

void patch_method(PyMethodDef *methods, const char *name, int flags, PyCFunction *plain, PyCFunction code)
{
    for (PyMethodDef *method = methods; method && method->ml_name; method++)
        if (!strcmp(method->ml_name, name) && method->ml_flags == flags && claim(plain, method->ml_meth))
            store_release(method->ml_meth, code);
}

static void patch_subclasses(PyTypeObject *type, initproc plain, initproc code)
{
    PyObject *subclasses = PyObject_CallMethod((PyObject *)&PyType_Type, "__subclasses__", "O", type);

    if (type->tp_init == plain)
        store_release(type->tp_init, code);
    for (Py_ssize_t i = 0; subclasses && i < PyList_GET_SIZE(subclasses); i++)
        patch_subclasses((PyTypeObject *)PyList_GET_ITEM(subclasses, i), plain, code);
    Py_XDECREF(subclasses);
    PyErr_Clear();
}

void patch_init(struct agent *agent, PyTypeObject *type, initproc *plain, initproc code)
{
    PyObject *wrapper = type->tp_dict ? dict_get(type->tp_dict, agent->names.__init__) : NULL;
    void **target = wrapper ? slot_wrapper_target(wrapper) : NULL;

    if (target && (claim(plain, *target) || *target == (void *)*plain)) {
        store_release(*target, (void *)code);
        patch_subclasses(type, *plain, code);
    }
    Py_XDECREF(wrapper);
}

/* A method that is not a plain function is wrapped already, or has been mocked. */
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
