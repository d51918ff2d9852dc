/* The types of pmutrace._native.decode. Each interpreter has its own copy of them. */
#pragma once
#include <Python.h>

enum { DECODER_TYPE, CURSOR_TYPE, EVENT_TYPE, COLUMNS_TYPE, BUFFER_TYPE, TYPE_COUNT };

#define TYPE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE)

extern PyType_Spec decoder_spec, cursor_spec, event_spec, columns_spec, buffer_spec;

/* Find one of the module's types, given an object of any of its types. The result is borrowed from that object. */
static inline PyTypeObject *sibling_type(const void *object, int which)
{
    PyTypeObject **types = PyType_GetModuleState(Py_TYPE((PyObject *)object));
    return types[which];
}

/* The last step of each type's dealloc. An object holds a reference to its type. */
static inline void free_object(void *object)
{
    PyTypeObject *type = Py_TYPE((PyObject *)object);
    PyObject_Free(object);
    Py_DECREF(type);
}
