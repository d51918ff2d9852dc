/* Add a type to an extension module. */
#pragma once
#include <Python.h>

/* `kept` is NULL, or gets a reference to the type. */
static inline int module_add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **kept)
{
    PyTypeObject *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    int result = type ? PyModule_AddType(module, type) : -1;

    if (kept)
        *kept = type;
    else
        Py_XDECREF(type);
    return result;
}
