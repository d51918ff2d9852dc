/* Count bytecodes with a trace function, where there is no sys.monitoring. The GIL guards all of this. */
#include "tracing.h"

#if HAS_MONITORING

void tracing_update(void)
{
}

#else

static void ask_for_opcodes(PyFrameObject *frame, bool wanted)
{
    if (PyObject_SetAttrString((PyObject *)frame, "f_trace_opcodes", wanted ? Py_True : Py_False) < 0)
        PyErr_Clear();
}

static int on_trace(PyObject *Py_UNUSED(self), PyFrameObject *frame, int what, PyObject *Py_UNUSED(argument))
{
    if (what == PyTrace_OPCODE)
        slots_count();
    else if (what == PyTrace_CALL || what == PyTrace_RETURN) /* A generator's frame may meet a debugger later. */
        ask_for_opcodes(frame, what == PyTrace_CALL);
    return 0;
}

static void set_tracing(PyThreadState *state, bool wanted)
{
    /* Making a frame object could start a collection, during which the thread could end. */
    bool was_collecting = PyGC_Disable();

    for (PyFrameObject *frame = PyThreadState_GetFrame(state), *back; frame; frame = back) {
        ask_for_opcodes(frame, wanted);
        back = PyFrame_GetBack(frame);
        Py_DECREF(frame);
    }
    PyErr_Clear();
    trace_function_set(state, wanted ? on_trace : NULL);
    if (was_collecting)
        PyGC_Enable();
}

/* Returns whether any slot counts the thread. With `spoil`, it also marks those slots as not valid. */
static bool visit_slots(PyThreadState *state, bool spoil)
{
    bool is_followed = false;

    for (struct slot *slot = open_slots; slot < open_slots + SLOTS; slot++) {
        if (slot_follows(slot, PyThreadState_GetID(state))) {
            slot->is_spoiled |= spoil;
            is_followed = true;
        }
    }
    return is_followed;
}

static PyCFunction usual_start, usual_settrace;

/* The new thread has a state when this returns, and cannot run before we let go of the GIL. */
static PyObject *start_thread(PyObject *module, PyObject *args)
{
    PyObject *result = usual_start(module, args);

    if (result)
        tracing_update();
    return result;
}

/* A debugger that starts inside a block must not get the opcode events that we asked for. */
static PyObject *settrace(PyObject *module, PyObject *function)
{
    PyThreadState *state = PyThreadState_Get();

    if (trace_function_of(state) == on_trace) {
        if (function == Py_None) /* The program believes that there is no trace function, so keep ours. */
            Py_RETURN_NONE;
        visit_slots(state, true);
        set_tracing(state, false);
    }
    return usual_settrace(module, function);
}

static void intercept(bool wanted)
{
    builtin_replace("_thread", "start_new_thread", &usual_start, wanted ? start_thread : NULL);
    builtin_replace("_thread", "start_new", &usual_start, wanted ? start_thread : NULL);
    builtin_replace("sys", "settrace", &usual_settrace, wanted ? settrace : NULL);
}

void tracing_update(void)
{
    PyInterpreterState *interpreter = PyInterpreterState_Get();
    bool is_any_followed = false;

    if (interpreter != PyInterpreterState_Main())
        return;
    for (PyThreadState *state = PyInterpreterState_ThreadHead(interpreter); state; state = PyThreadState_Next(state)) {
        Py_tracefunc present = trace_function_of(state);
        bool is_taken = present && present != on_trace, is_followed = visit_slots(state, is_taken);

        if (!is_taken && is_followed != (present == on_trace))
            set_tracing(state, is_followed);
        is_any_followed |= is_followed;
    }
    intercept(is_any_followed);
}

#endif
