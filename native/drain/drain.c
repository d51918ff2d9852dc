/* The module that moves events from rings into CTF streams. */
#include "loop.h"
#include "module_slots.h"
#include "stream_type.h"

static PyMethodDef methods[] = {{"drain", drain, METH_VARARGS, NULL}, {0}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_stream_type}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.drain",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_drain(void)
{
    return PyModuleDef_Init(&definition);
}
