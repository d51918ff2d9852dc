/* The records that the programs of kernel/capture/ send, as its records.py lays them out. */
#pragma once
#include "stack_builder.h"

enum { RECORD_CAPTURE = 1, RECORD_DEFINITION, RECORD_NO_ROOM };
enum { CAPTURE_UNSURE = 1, CAPTURE_NO_REGISTERS = 2, CAPTURE_IS_LOADING = 4 };

struct capture_head {
    uint32_t ticket; /* The event that it belongs to has the same. */
    uint16_t zero;   /* where an event in a BPF ring has its size */
    uint16_t type;
};

/* The Python frames, the kernel's addresses and the copy of the stack follow it. */
struct capture_record {
    struct capture_head head;
    int32_t pid;
    uint8_t python_end, flags;
    uint16_t python_count, kernel_count;
    uint32_t copy_size;
    uint64_t ip, sp, fp, lr, copy_address;
};

/* The functions below take a kernel.capture.capturer.Capturer, need the GIL, and are false with an exception set. */

static inline bool take_definition(PyObject *capturer, const void *record, size_t size)
{
    PyObject *result = PyObject_CallMethod(capturer, "define", "y#", record, (Py_ssize_t)size);

    Py_XDECREF(result);
    return result;
}

/* Fill in all but the time. The record must be aligned to 8 bytes, and `capture` then points into it. */
static inline bool read_capture(PyObject *capturer, const void *data, size_t size, Capture *capture)
{
    const struct capture_record *record = data;

    if (size < sizeof *record
        || size - sizeof *record < record->python_count * sizeof(PythonFrame) + record->kernel_count * sizeof(uint64_t)
                                       + record->copy_size) {
        PyErr_SetString(PyExc_ValueError, "a captured stack is cut short");
        return false;
    }
    const PythonFrame *python = (const void *)(record + 1);
    const uint64_t *kernel = (const void *)(python + record->python_count);
    *capture = (Capture){
        .user = {.pid = record->pid,
                 .ip = record->pid ? record->ip : 0,
                 .sp = record->sp,
                 .fp = record->fp,
                 .lr = record->lr,
                 .address = record->copy_address,
                 .bytes = (const void *)(kernel + record->kernel_count),
                 .size = record->copy_size},
        .given = kernel,
        .given_count = record->kernel_count,
        .python = python,
        .python_count = record->pid ? record->python_count : 0,
        .python_end = record->python_end,
        /* A process with no pid is outside the recorder's namespace. */
        .is_lost = record->flags & CAPTURE_NO_REGISTERS || (record->ip && !record->pid),
    };
    if (!(record->flags & CAPTURE_UNSURE))
        return true;
    PyObject *is_loading = record->flags & CAPTURE_IS_LOADING ? Py_True : Py_False;
    PyObject *is_missing = PyObject_CallMethod(capturer, "examine_process", "iO", record->pid, is_loading);
    if (is_missing == Py_True)
        capture->python_end = PYTHON_BROKEN;
    Py_XDECREF(is_missing);
    return is_missing;
}
