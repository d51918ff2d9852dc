/* What the gauges of Python's own work need from C. gauges.pyi describes each function. */
#include "module_slots.h"
#include "tracing.h"

static PyObject *is_main_interpreter(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    return PyBool_FromLong(PyInterpreterState_Get() == PyInterpreterState_Main());
}

static PyObject *newest_thread(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    PyThreadState *newest;
    uint64_t id;

    do /* Without a GIL, it may end meanwhile. */
        id = PyThreadState_GetID(newest = PyInterpreterState_ThreadHead(interpreter));
    while (newest != PyInterpreterState_ThreadHead(interpreter));
    return PyLong_FromUnsignedLongLong(id);
}

static PyObject *open_slot(PyObject *Py_UNUSED(module), PyObject *after)
{
    uint64_t id = after == Py_None ? NO_LATER_THREAD : PyLong_AsUnsignedLongLong(after);

    if (PyErr_Occurred())
        return NULL;
    struct slot *slot = slot_take(PyThreadState_GetID(PyThreadState_Get()), id);

    if (!slot)
        Py_RETURN_NONE;
    tracing_update();
    return PyLong_FromLong(slot - open_slots);
}

static PyObject *close_slot(PyObject *Py_UNUSED(module), PyObject *number)
{
    size_t index = PyLong_AsSize_t(number);

    if (index >= SLOTS)
        return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "there is no slot %zu", index);
    struct slot *slot = &open_slots[index];
    unsigned long long own = slot->own, others = slot->others;

    tracing_update();
    slot_free(slot);
    tracing_update();
    return slot->is_spoiled ? Py_NewRef(Py_None) : Py_BuildValue("KK", own, others);
}

static PyObject *on_instruction(PyObject *Py_UNUSED(module), PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(n))
{
    slots_count();
    Py_RETURN_NONE;
}

static PyObject *call_uncounted(PyObject *function, PyObject *Py_UNUSED(none))
{
    bool was_paused = is_paused;

    is_paused = true;
    PyObject *result = PyObject_CallNoArgs(function);

    is_paused = was_paused;
    return result;
}

static PyObject *uncounted(PyObject *Py_UNUSED(module), PyObject *function)
{
    static PyMethodDef definition = {"uncounted", call_uncounted, METH_NOARGS, NULL};

    return PyCFunction_New(&definition, function);
}

static PyObject *start_tracemalloc(PyObject *Py_UNUSED(module), PyObject *start)
{
    PyMemAllocatorEx raw;

    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
    PyObject *result = PyObject_CallNoArgs(start);

    if (!tracemalloc_can_stop_beside_threads())
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &raw);
    return result;
}

static PyMethodDef methods[] = {
    {"is_main_interpreter", is_main_interpreter, METH_NOARGS, NULL},
    {"newest_thread", newest_thread, METH_NOARGS, NULL},
    {"open_slot", open_slot, METH_O, NULL},
    {"close_slot", close_slot, METH_O, NULL},
    {"on_instruction", AS_METHOD(on_instruction), METH_FASTCALL, NULL},
    {"uncounted", uncounted, METH_O, NULL},
    {"start_tracemalloc", start_tracemalloc, METH_O, NULL},
    {0},
};

static PyModuleDef_Slot module_slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.gauges",
    .m_methods = methods,
    .m_slots = module_slots,
};

PyMODINIT_FUNC PyInit_gauges(void)
{
    return PyModuleDef_Init(&definition);
}
