/* System calls that Python's os module lacks. */
#include <Python.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "module_slots.h"

#define MAX_ARGUMENTS 6

static PyObject *call(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Py_buffer views[MAX_ARGUMENTS + 1];
    unsigned long words[MAX_ARGUMENTS + 1] = {0};
    int held = 0, error;
    long result;
    PyObject *answer = NULL;

    if (count < 1 || count > MAX_ARGUMENTS + 1)
        return PyErr_Format(PyExc_TypeError, "a system call takes a number and up to 6 arguments");
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyLong_Check(args[i])) {
            words[i] = PyLong_AsUnsignedLongMask(args[i]);
        } else {
            if (PyObject_GetBuffer(args[i], &views[held], PyBUF_SIMPLE) < 0)
                goto release;
            words[i] = (unsigned long)views[held++].buf;
        }
    }
    Py_BEGIN_ALLOW_THREADS
    result = syscall(words[0], words[1], words[2], words[3], words[4], words[5], words[6]);
    error = errno;
    Py_END_ALLOW_THREADS
    errno = error;
    answer = result < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(result);
release:
    while (held)
        PyBuffer_Release(&views[--held]);
    return answer;
}

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *buffer)
{
    Py_buffer view;

    if (PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE) < 0)
        return NULL;
    void *address = view.buf;
    PyBuffer_Release(&view);
    return PyLong_FromVoidPtr(address);
}

static PyMethodDef methods[] = {
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"address_of", address_of, METH_O, NULL},
    {0},
};

static int add_numbers(PyObject *module)
{
    if (PyModule_AddIntMacro(module, SYS_perf_event_open) || PyModule_AddIntMacro(module, SYS_bpf)
        || PyModule_AddIntMacro(module, SYS_ioctl) || PyModule_AddIntMacro(module, SYS_fsopen)
        || PyModule_AddIntMacro(module, SYS_fsconfig) || PyModule_AddIntMacro(module, SYS_fsmount)
        || PyModule_AddIntMacro(module, SYS_memfd_create))
        return -1;
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_numbers}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.syscalls",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_syscalls(void)
{
    return PyModuleDef_Init(&definition);
}
