/* The module pmutrace._native.samples. */
#include "conversion.h"
#include "pauser.h"
#include "perf_ring.h"
#include "selection.h"

#include "module_slots.h"
#include "module_types.h"

static PyMethodDef methods[] = {
    {"compile_filter", compile_filter, METH_O, NULL},
    {"convert", convert_samples, METH_VARARGS, NULL},
    {"take", take_records, METH_VARARGS, NULL},
    {0},
};

static int add_type(PyObject *module)
{
    return module_add_type(module, &pauser_spec, NULL);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_type}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.samples",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_samples(void)
{
    return PyModuleDef_Init(&definition);
}
