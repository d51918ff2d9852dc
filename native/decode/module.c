/* The module pmutrace._native.decode. */
#include "module.h"

#include "module_slots.h"

static PyType_Spec *const SPECS[TYPE_COUNT] = {
    [DECODER_TYPE] = &decoder_spec, [CURSOR_TYPE] = &cursor_spec, [EVENT_TYPE] = &event_spec,
    [COLUMNS_TYPE] = &columns_spec, [BUFFER_TYPE] = &buffer_spec,
};

static int add_types(PyObject *module)
{
    PyTypeObject **types = PyModule_GetState(module);
    for (int i = 0; i < TYPE_COUNT; i++) {
        types[i] = (PyTypeObject *)PyType_FromModuleAndSpec(module, SPECS[i], NULL);
        if (!types[i] || PyModule_AddType(module, types[i]) < 0)
            return -1;
    }
    return 0;
}

static int visit_types(PyObject *module, visitproc visit, void *arg)
{
    PyTypeObject **types = PyModule_GetState(module);
    for (int i = 0; i < TYPE_COUNT; i++)
        Py_VISIT(types[i]);
    return 0;
}

static int clear_types(PyObject *module)
{
    PyTypeObject **types = PyModule_GetState(module);
    for (int i = 0; i < TYPE_COUNT; i++)
        Py_CLEAR(types[i]);
    return 0;
}

static void free_types(void *module)
{
    clear_types(module);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_types}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.decode",
    .m_size = TYPE_COUNT * sizeof(PyTypeObject *),
    .m_slots = slots,
    .m_traverse = visit_types,
    .m_clear = clear_types,
    .m_free = free_types,
};

PyMODINIT_FUNC PyInit_decode(void)
{
    return PyModuleDef_Init(&definition);
}
