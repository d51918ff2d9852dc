/* The two scans of the kernel's BTF that visit every type. In Python they would take 0.4 s. */
#include <Python.h>
#include <stdint.h>

#include "module_slots.h"

struct type {
    uint32_t name, info, size_or_type;
};

#define KIND(type) ((type).info >> 24 & 0x1f)
#define VLEN(type) ((type).info & 0xffff)

/* The bytes that follow a type, for each kind: a fixed number, then a number for each of its `vlen` items. */
static const uint8_t trailers[][2] = {
    [1] = {4, 0},  [3] = {12, 0}, [4] = {0, 12},  [5] = {0, 12}, [6] = {0, 8},
    [13] = {0, 8}, [14] = {4, 0}, [15] = {0, 12}, [17] = {4, 0}, [19] = {0, 12},
};

static PyObject *index_types(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer types;
    struct type type;
    size_t count = 1; /* Type 0 is void, and is not stored. */

    if (!PyArg_ParseTuple(args, "y*", &types))
        return NULL;
    uint32_t *offsets = PyMem_Calloc(types.len / sizeof type + 1, sizeof *offsets);
    for (size_t at = 0; offsets && at + sizeof type <= (size_t)types.len;) {
        memcpy(&type, (char *)types.buf + at, sizeof type);
        if (KIND(type) >= Py_ARRAY_LENGTH(trailers))
            break; /* A newer kind has an unknown size, so what follows it cannot be found. */
        offsets[count++] = at;
        at += sizeof type + trailers[KIND(type)][0] + trailers[KIND(type)][1] * VLEN(type);
    }
    PyObject *result =
        offsets ? PyBytes_FromStringAndSize((char *)offsets, count * sizeof *offsets) : PyErr_NoMemory();
    PyMem_Free(offsets);
    PyBuffer_Release(&types);
    return result;
}

static PyObject *find(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer types, strings, index;
    unsigned kind;
    const char *name;
    size_t found = 0;

    if (!PyArg_ParseTuple(args, "y*y*y*Is", &types, &strings, &index, &kind, &name))
        return NULL;
    size_t length = strlen(name) + 1;
    const uint32_t *offsets = index.buf;
    for (size_t id = 1; !found && id < index.len / sizeof *offsets; id++) {
        struct type type;
        if (offsets[id] + sizeof type > (size_t)types.len)
            break;
        memcpy(&type, (char *)types.buf + offsets[id], sizeof type);
        if (KIND(type) == kind && type.name + length <= (size_t)strings.len
            && !memcmp((char *)strings.buf + type.name, name, length))
            found = id;
    }
    PyBuffer_Release(&types);
    PyBuffer_Release(&strings);
    PyBuffer_Release(&index);
    return PyLong_FromSize_t(found);
}

static PyMethodDef methods[] = {
    {"index", index_types, METH_VARARGS, NULL},
    {"find", find, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.btf",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_btf(void)
{
    return PyModuleDef_Init(&definition);
}
