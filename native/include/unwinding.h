/* How C code turns a copy of a stack into return addresses, with a pmutrace._native.unwind.Unwinder. */
#pragma once
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define UNWINDER_TYPE_NAME "pmutrace._native.unwind.Unwinder"

/* A thread at one moment. */
typedef struct {
    int32_t pid;
    uint64_t ip, sp, fp, lr; /* Only arm64 has a link register. */
    uint64_t address;        /* where the copy's first byte was */
    const uint8_t *bytes;
    size_t size;
} StackCopy;

typedef struct Unwinder {
    PyObject_HEAD
    /* Write up to `most` addresses, `ip` first, and return their number, or -1 with an exception set.
     * `is_whole` says whether the outermost frame was reached. It needs the GIL, and one caller at a time. */
    int (*unwind)(struct Unwinder *, const StackCopy *, uint64_t *addresses, int most, bool *is_whole);
} Unwinder;

/* The unwinder that an object is, or NULL with an exception set. */
static inline Unwinder *unwinder_of(PyObject *object)
{
    if (strcmp(Py_TYPE(object)->tp_name, UNWINDER_TYPE_NAME) == 0)
        return (Unwinder *)object;
    PyErr_SetString(PyExc_TypeError, "expected an unwinder");
    return NULL;
}
