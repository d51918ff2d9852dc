/* The module pmutrace._native.unwind. */
#include "builder.h"
#include "unwinder.h"

#include "module_slots.h"
#include "module_types.h"

static int add_types(PyObject *module)
{
    return module_add_type(module, &unwinder_spec, NULL) < 0 ? -1 : module_add_type(module, &builder_spec, NULL);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_types}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.unwind", .m_slots = slots};

PyMODINIT_FUNC PyInit_unwind(void)
{
    return PyModuleDef_Init(&definition);
}
