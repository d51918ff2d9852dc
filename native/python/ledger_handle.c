/* Keep a ledger mapped. Unlike mmap.mmap this keeps no descriptor, which the recorded program could close. */
#include "ledger_handle.h"

#include "ledger.h"

#define NAME "pmutrace ledger"

static void release(PyObject *handle)
{
    ledger_unmap(PyCapsule_GetPointer(handle, NAME));
}

static PyObject *hold(PyObject *Py_UNUSED(module), PyObject *number)
{
    struct ledger *ledger;
    int fd = PyObject_AsFileDescriptor(number);

    if (fd < 0)
        return NULL;
    if ((errno = -ledger_map(&ledger, fd)))
        return PyErr_SetFromErrno(PyExc_OSError);
    return PyCapsule_New(ledger, NAME, release);
}

static PyObject *seal(PyObject *Py_UNUSED(module), PyObject *handle)
{
    struct ledger *ledger = PyCapsule_GetPointer(handle, NAME);

    if (!ledger)
        return NULL;
    __atomic_store_n(&ledger->is_sealed, 1, __ATOMIC_SEQ_CST);
    Py_RETURN_NONE;
}

static PyObject *set_serial(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    unsigned long long serial;
    struct ledger *ledger = PyArg_ParseTuple(args, "OK", &handle, &serial) ? PyCapsule_GetPointer(handle, NAME) : NULL;

    if (!ledger)
        return NULL;
    store_release(ledger->plan_serial, serial);
    Py_RETURN_NONE;
}

static PyObject *list_notes(const struct ledger *ledger)
{
    PyObject *notes = PyList_New(0);

    for (const struct note *note = ledger->notes; notes && note < ledger->notes + LEDGER_NOTES; note++) {
        Py_ssize_t length = load_acquire(note->length);
        PyObject *item = Py_BuildValue("y#I", note->text, SMALLER(length, NOTE_SIZE), note->error);

        if (!item || (length && PyList_Append(notes, item) < 0))
            Py_CLEAR(notes);
        Py_XDECREF(item);
    }
    return notes;
}

static const struct ledger *ledger_of(PyObject *source)
{
    bool is_copy = PyBytes_Check(source) && PyBytes_GET_SIZE(source) == sizeof(struct ledger);

    return is_copy ? (void *)PyBytes_AS_STRING(source) : PyCapsule_GetPointer(source, NAME);
}

static PyObject *read_own_work(PyObject *Py_UNUSED(module), PyObject *source)
{
    const struct ledger *ledger = ledger_of(source);

    if (!ledger)
        return NULL;
    return Py_BuildValue("Ky#K", ledger->room_ns, (const char *)ledger->left_out, (Py_ssize_t)sizeof ledger->left_out,
        ledger->skipped_calls);
}

static PyObject *read_ledger(PyObject *Py_UNUSED(module), PyObject *source)
{
    const struct ledger *ledger = ledger_of(source);

    if (!ledger)
        return NULL;
    return Py_BuildValue("KNK", load_acquire(ledger->lost), list_notes(ledger), load_relaxed(ledger->lost_notes));
}

static PyMethodDef methods[] = {
    {"hold_ledger", hold, METH_O, NULL},
    {"seal_ledger", seal, METH_O, NULL},
    {"set_plan_serial", set_serial, METH_VARARGS, NULL},
    {"read_ledger", read_ledger, METH_O, NULL},
    {"read_own_work", read_own_work, METH_O, NULL},
    {0},
};

int ledger_handles_init(PyObject *module)
{
    _Static_assert(offsetof(struct ledger, is_sealed) == 0, "control/ledger.py seals a file by its first byte");
    if (PyModule_AddFunctions(module, methods) < 0)
        return -1;
    return PyModule_AddIntConstant(module, "LEDGER_SIZE", sizeof(struct ledger));
}
