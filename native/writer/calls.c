/* Record function calls, from sys.monitoring or, on Python 3.11, from the profile hook. */
#include "append.h"

#include <fnmatch.h>
#include <opcode.h>

#if PY_VERSION_HEX < 0x030C0000
#define PyUnstable_Eval_RequestCodeExtraIndex _PyEval_RequestCodeExtraIndex
#define PyUnstable_Code_GetExtra _PyCode_GetExtra
#define PyUnstable_Code_SetExtra _PyCode_SetExtra
#endif

static struct {
    Source *call, *resume, *leave, *yield;
    PyObject *include, *exclude; /* Tuples of bytes. */
    unsigned max_depth;
    int c_functions;
    PyObject *disable; /* sys.monitoring.DISABLE */
    PyObject *arguments;
} calls;

/* A cache before each code object's own slot. Freeing any label empties it, as that code's address is free too. */
static struct recent {
    const PyCodeObject *code;
    PyObject *label;
} recent[128];

static Py_ssize_t extra_index;
static PyObject *c_labels; /* By the address of the PyMethodDef. */

static bool any_matches(PyObject *patterns, const char *const names[4])
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(patterns); i++)
        for (int n = 0; n < 4; n++)
            if (names[n] && !fnmatch(PyBytes_AS_STRING(PyTuple_GET_ITEM(patterns, i)), names[n], FNM_NOESCAPE))
                return true;
    return false;
}

/* The tracer's own frames, and those with which `python -m` starts a program, are never part of it. */
static bool is_scaffolding(const char *module)
{
    return !strcmp(module, "pmutrace") || !strncmp(module, "pmutrace.", strlen("pmutrace."))
        || !strcmp(module, "runpy");
}

/* A function's label is its name as bytes, or None if it is left out. */
static PyObject *make_label(const char *module, const char *name, const char *file)
{
    PyObject *label = PyBytes_FromFormat("%s.%s", module, name);

    if (!label)
        return NULL;
    const char *names[] = {PyBytes_AS_STRING(label), module, name, file};
    if (is_scaffolding(module) || (PyTuple_GET_SIZE(calls.include) && !any_matches(calls.include, names))
        || any_matches(calls.exclude, names))
        Py_SETREF(label, Py_NewRef(Py_None));
    return label;
}

static __attribute__((noinline)) PyObject *label_new_code(PyCodeObject *code, Thread *thread)
{
    struct value parts[3] = {0};
    PyObject *globals = PyEval_GetGlobals(), *label = NULL;
    PyObject *module = globals ? PyDict_GetItemString(globals, "__name__") : NULL;

    hush_begin(thread);
    parts[0] = value_text("<unknown>", 0);
    if ((!module || !PyUnicode_Check(module) || value_convert(&parts[0], CODE_STRING, module))
        && value_convert(&parts[1], CODE_STRING, code->co_qualname)
        && value_convert(&parts[2], CODE_STRING, code->co_filename))
        label = make_label(parts[0].text, parts[1].text, parts[2].text);
    values_release(parts, 3);
    if (label && PyUnstable_Code_SetExtra((PyObject *)code, extra_index, label) < 0)
        Py_CLEAR(label);
    PyErr_Clear();
    hush_end(thread);
    return label ? label : Py_None;
}

/* Borrowed. The code must be that of the running frame. */
static inline PyObject *label_code(PyCodeObject *code, Thread *thread)
{
    struct recent *entry = &recent[(uintptr_t)code / 64 % Py_ARRAY_LENGTH(recent)];
    void *label = NULL;

    if (likely(entry->code == code))
        return entry->label;
    PyUnstable_Code_GetExtra((PyObject *)code, extra_index, &label);
    if (!label)
        return label_new_code(code, thread);
    *entry = (struct recent){code, label};
    return label;
}

static PyTypeObject *defining_type(PyTypeObject *type, const PyMethodDef *wanted)
{
    for (Py_ssize_t i = 0; type->tp_mro && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);

        for (const PyMethodDef *method = base->tp_methods; method && method->ml_name; method++)
            if (method == wanted)
                return base;
    }
    return NULL;
}

static PyObject *label_new_c_function(PyObject *function, const PyMethodDef *method)
{
    PyObject *self = PyCFunction_Check(function) ? ((PyCFunctionObject *)function)->m_self : NULL;
    PyTypeObject *type = PyCFunction_Check(function) ? NULL : PyDescr_TYPE(function);
    char module[256] = "builtins", name[512];

    if (self && PyType_Check(self))
        type = defining_type((PyTypeObject *)self, method);
    if (self && !type)
        type = defining_type(Py_TYPE(self), method);
    if (!type) {
        PyObject *owner = ((PyCFunctionObject *)function)->m_module;
        const char *text = owner && PyUnicode_Check(owner) ? PyUnicode_AsUTF8(owner) : "builtins";
        return text ? make_label(text, method->ml_name, NULL) : NULL;
    }
    const char *dot = strrchr(type->tp_name, '.');
    if (dot)
        snprintf(module, sizeof module, "%.*s", (int)(dot - type->tp_name), type->tp_name);
    snprintf(name, sizeof name, "%s.%s", dot ? dot + 1 : type->tp_name, method->ml_name);
    return make_label(module, name, NULL);
}

/* Borrowed. None for whatever is not a function or method written in C. */
static PyObject *label_c_function(PyObject *function, Thread *thread)
{
    PyMethodDef *method;

    if (PyMethod_Check(function))
        function = PyMethod_GET_FUNCTION(function);
    if (PyCFunction_Check(function))
        method = ((PyCFunctionObject *)function)->m_ml;
    else if (Py_IS_TYPE(function, &PyMethodDescr_Type))
        method = ((PyMethodDescrObject *)function)->d_method;
    else
        return Py_None;
    PyObject *key = PyLong_FromVoidPtr(method), *label = key ? PyDict_GetItem(c_labels, key) : NULL;
    if (key && !label) {
        hush_begin(thread);
        PyObject *made = label_new_c_function(function, method);
        label = made ? PyDict_SetDefault(c_labels, key, made) : NULL;
        Py_XDECREF(made);
        hush_end(thread);
    }
    Py_XDECREF(key);
    if (!label)
        PyErr_Clear();
    return label ? label : Py_None;
}

/* `label` is NULL for the events that have none. */
static __attribute__((noinline)) void emit_slowly(Source *source, Thread *thread, PyObject *label)
{
    struct value fields[] = {{}, value_number(CODE_S32, thread->tid)};

    if (label)
        fields[0] = value_text(PyBytes_AS_STRING(label), PyBytes_GET_SIZE(label));
    if (is_recording() && source_is_enabled(source, thread))
        source_emit(source, thread, fields + !label, ALL_STREAMS);
}

static always_inline void emit(Source *source, Thread *thread, PyObject *label)
{
    size_t label_size = label ? PyBytes_GET_SIZE(label) + 1 : 0;
    uint64_t now;
    char *cursor = quick_begin(source, thread, label_size + 4, &now);

    if (unlikely(!cursor)) {
        emit_slowly(source, thread, label);
        return;
    }
    if (label)
        cursor = put_short(cursor, PyBytes_AS_STRING(label), label_size);
    append_commit(source->quick->stream, put(cursor, &thread->tid, 4), now);
}

static always_inline void frame_opens(Source *source, Thread *thread, PyObject *label)
{
    if (label != Py_None && ++thread->depth <= calls.max_depth)
        emit(source, thread, label);
}

/* At depth 0, the frame was there before the hook or the fork. */
static always_inline void frame_closes(Source *source, Thread *thread, PyObject *label)
{
    if (label != Py_None && thread->depth && thread->depth-- <= calls.max_depth)
        emit(source, thread, NULL);
}

/* A generator can be thrown into before it has ever run. */
static inline Source *opening_at(const PyCodeObject *code, long offset)
{
    return offset > 2 * code->_co_firsttraceable ? calls.resume : calls.call;
}

#if PY_VERSION_HEX >= 0x030C0000

/* Only some events can be disabled where they happen. The callbacks get the code, an offset, and perhaps more. */
#define CALLBACK(name, action, source, label_of, can_disable)                                     \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)   \
    {                                                                                             \
        Thread *thread = thread_current();                                                        \
                                                                                                  \
        if (!thread || count < 2 || !PyCode_Check(args[0]))                                       \
            Py_RETURN_NONE;                                                                       \
        PyObject *label = label_of;                                                               \
        action(source, thread, label);                                                            \
        return Py_NewRef(can_disable && label == Py_None ? calls.disable : Py_None);              \
    }
#define OF_CODE label_code((PyCodeObject *)args[0], thread)
#define OF_CALLEE count > 2 && OF_CODE != Py_None ? label_c_function(args[2], thread) : Py_None

CALLBACK(on_start, frame_opens, calls.call, OF_CODE, true)
CALLBACK(on_resume, frame_opens, calls.resume, OF_CODE, true)
CALLBACK(on_throw, frame_opens, opening_at((PyCodeObject *)args[0], PyLong_AsLong(args[1])), OF_CODE, false)
CALLBACK(on_return, frame_closes, calls.leave, OF_CODE, true)
CALLBACK(on_yield, frame_closes, calls.yield, OF_CODE, true)
CALLBACK(on_unwind, frame_closes, calls.leave, OF_CODE, false)
CALLBACK(on_c_call, frame_opens, calls.call, OF_CALLEE, false)
CALLBACK(on_c_return, frame_closes, calls.leave, OF_CALLEE, false)

#else

static int on_profile(PyObject *Py_UNUSED(hook), PyFrameObject *frame, int event, PyObject *argument)
{
    if (event >= PyTrace_C_CALL && !calls.c_functions)
        return 0;
    Thread *thread = thread_current();
    if (!thread)
        return 0;
    PyCodeObject *code = PyFrame_GetCode(frame);
    PyObject *label = label_code(code, thread);
    bool suspends = code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);

    if (event == PyTrace_CALL) {
        frame_opens(suspends ? opening_at(code, PyFrame_GetLasti(frame)) : calls.call, thread, label);
    } else if (event == PyTrace_RETURN) {
        bool yields = suspends && argument && (uint8_t)code->co_code_adaptive[PyFrame_GetLasti(frame)] == YIELD_VALUE;
        frame_closes(yields ? calls.yield : calls.leave, thread, label);
    } else if (label != Py_None && event == PyTrace_C_CALL) {
        frame_opens(calls.call, thread, label_c_function(argument, thread));
    } else if (label != Py_None && event > PyTrace_C_CALL) {
        frame_closes(calls.leave, thread, label_c_function(argument, thread));
    }
    Py_DECREF(code);
    return 0;
}

/* As a profile function of Python's, which is all that a new thread can be given, it swaps itself for the hook. */
static PyObject *profile(PyObject *module, PyObject *args)
{
    PyObject *frame = NULL, *argument, *self = PyObject_GetAttrString(module, "profile");
    const char *event = "";

    if (!self || !PyArg_ParseTuple(args, "|O!sO", &PyFrame_Type, &frame, &event, &argument)) {
        Py_XDECREF(self);
        return NULL;
    }
    PyEval_SetProfile(on_profile, self);
    Py_DECREF(self);
    if (!strcmp(event, "call"))
        on_profile(NULL, (PyFrameObject *)frame, PyTrace_CALL, NULL);
    Py_RETURN_NONE;
}

#endif

static void release_label(void *label)
{
    memset(recent, 0, sizeof recent);
    Py_XDECREF(label);
}

/* Labels are cached with the code, so this can be done only once in a process. */
static PyObject *choose_calls(PyObject *Py_UNUSED(module), PyObject *args)
{
    if (calls.arguments)
        return PyErr_Format(PyExc_RuntimeError, "the calls to record are chosen already");
    if (!PyArg_ParseTuple(args, "O!O!O!O!O!O!IpO", &Source_Type, &calls.call, &Source_Type, &calls.resume, &Source_Type,
            &calls.leave, &Source_Type, &calls.yield, &PyTuple_Type, &calls.include, &PyTuple_Type, &calls.exclude,
            &calls.max_depth, &calls.c_functions, &calls.disable)
        || !(c_labels = PyDict_New()))
        return NULL;
    if ((extra_index = PyUnstable_Eval_RequestCodeExtraIndex(release_label)) < 0)
        return PyErr_Format(PyExc_RuntimeError, "other tools have taken all the room in code objects");
    if (!calls.max_depth)
        calls.max_depth = UINT_MAX;
    calls.arguments = Py_NewRef(args);
    Py_RETURN_NONE;
}

PyMethodDef call_methods[] = {
    {"choose_calls", choose_calls, METH_VARARGS, NULL},
#if PY_VERSION_HEX >= 0x030C0000
    {"on_start", _PyCFunction_CAST(on_start), METH_FASTCALL, NULL},
    {"on_resume", _PyCFunction_CAST(on_resume), METH_FASTCALL, NULL},
    {"on_throw", _PyCFunction_CAST(on_throw), METH_FASTCALL, NULL},
    {"on_return", _PyCFunction_CAST(on_return), METH_FASTCALL, NULL},
    {"on_yield", _PyCFunction_CAST(on_yield), METH_FASTCALL, NULL},
    {"on_unwind", _PyCFunction_CAST(on_unwind), METH_FASTCALL, NULL},
    {"on_c_call", _PyCFunction_CAST(on_c_call), METH_FASTCALL, NULL},
    {"on_c_return", _PyCFunction_CAST(on_c_return), METH_FASTCALL, NULL},
#else
    {"profile", profile, METH_VARARGS, NULL},
#endif
    {0},
};
