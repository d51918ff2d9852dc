/* The module pmutrace._native.decode. */
#include "cursor.h"

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.decode",
                                        .m_size = -1};

PyMODINIT_FUNC PyInit_decode(void)
{
    PyTypeObject *types[] = {&DecoderType, &CursorType, &EventType, &ColumnsType, &BufferType};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    return module;
}
