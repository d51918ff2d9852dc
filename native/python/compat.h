/* Everything that depends on the version of CPython or on its internals. No other file may use either. */
#pragma once
#include <Python.h>
#include <opcode.h>
#include <stdbool.h>
#include <structmember.h>

/* How calls are seen: by sys.monitoring, or else by the profile hook. */
#define HAS_MONITORING (PY_VERSION_HEX >= 0x030C0000)

/* How a change of asyncio's task is seen. */
#define TASKS_BY_PATCH (PY_VERSION_HEX < 0x030C0000)
#define TASKS_BY_DICT_WATCHER (PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000)
#define TASKS_BY_CONTEXT_WATCHER (PY_VERSION_HEX >= 0x030E0000)

#define AS_METHOD(function) ((PyCFunction)(void (*)(void))(function))

/* A C function with the flags METH_FASTCALL | METH_KEYWORDS. */
typedef PyObject *(*fastcall_with_keywords)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

#if PY_VERSION_HEX < 0x030C0000
#define code_reserve_extra _PyEval_RequestCodeExtraIndex
#define code_get_extra _PyCode_GetExtra
#define code_set_extra _PyCode_SetExtra
#else
#define code_reserve_extra PyUnstable_Eval_RequestCodeExtraIndex
#define code_get_extra PyUnstable_Code_GetExtra
#define code_set_extra PyUnstable_Code_SetExtra
#endif

/* Returns a new reference, or NULL with no exception set. */
static inline PyObject *dict_get(PyObject *dict, PyObject *key)
{
    PyObject *value;

#if PY_VERSION_HEX >= 0x030D0000
    if (PyDict_GetItemRef(dict, key, &value) < 0)
#else
    if (!(value = Py_XNewRef(PyDict_GetItemWithError(dict, key))))
#endif
        PyErr_Clear();
    return value;
}

/* Returns the exception that is set, or NULL, and clears it. */
static inline PyObject *exception_take(void)
{
#if PY_VERSION_HEX >= 0x030C0000
    return PyErr_GetRaisedException();
#else
    PyObject *type, *exception, *traceback;

    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    if (traceback)
        PyException_SetTraceback(exception, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return exception;
#endif
}

/* Set this exception, and take over the reference to it. NULL clears any exception that is set. */
static inline void exception_restore(PyObject *exception)
{
#if PY_VERSION_HEX >= 0x030C0000
    PyErr_SetRaisedException(exception);
#else
    if (exception)
        PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
    else
        PyErr_Clear();
#endif
}

/* Returns whether this is an exact int of one internal digit, and if so stores its value. This needs no function
 * call. */
static inline bool is_small_int(PyObject *object, int64_t *value)
{
#if PY_VERSION_HEX >= 0x030C0000
    if (!PyLong_CheckExact(object) || !PyUnstable_Long_IsCompact((PyLongObject *)object))
        return false;
    *value = PyUnstable_Long_CompactValue((PyLongObject *)object);
#else
    if (!PyLong_CheckExact(object) || (size_t)(Py_SIZE(object) + 1) > 2)
        return false;
    *value = Py_SIZE(object) * (int64_t)((PyLongObject *)object)->ob_digit[0];
#endif
    return true;
}

/* Let the thread go this many calls deeper. Call it again with the negative to undo that. */
static inline void recursion_allow(PyThreadState *state, int depth)
{
#if PY_VERSION_HEX < 0x030C0000
    state->recursion_remaining += depth;
#else
    state->py_recursion_remaining += depth;
#endif
#if PY_VERSION_HEX >= 0x030C0000 && PY_VERSION_HEX < 0x030E0000
    state->c_recursion_remaining += depth;
#endif
}

/* The next three functions return borrowed references. */
static inline PyObject *code_name(const PyCodeObject *code)
{
    return code->co_name;
}

static inline PyObject *code_qualified_name(const PyCodeObject *code)
{
    return code->co_qualname;
}

static inline PyObject *code_file(const PyCodeObject *code)
{
    return code->co_filename;
}

static inline int code_first_line(const PyCodeObject *code)
{
    return code->co_firstlineno;
}

/* Returns how many of the code's first variables to look at to see all positional arguments, including `*args`. */
static inline int code_argument_count(const PyCodeObject *code)
{
    return code->co_argcount + (code->co_flags & CO_VARARGS ? code->co_kwonlyargcount + 1 : 0);
}

static inline bool code_can_suspend(const PyCodeObject *code)
{
    return code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR);
}

static inline bool code_can_await(const PyCodeObject *code)
{
    return code->co_flags & (CO_COROUTINE | CO_ITERABLE_COROUTINE | CO_ASYNC_GENERATOR);
}

/* A generator that `types.coroutine` has marked is a coroutine, and its yields are awaits. */
static inline bool code_is_generator(const PyCodeObject *code)
{
    return code->co_flags & (CO_GENERATOR | CO_ASYNC_GENERATOR) && !(code->co_flags & CO_ITERABLE_COROUTINE);
}

/* Whether the thread is inside some generator or coroutine. Each of them adds an item to this list while it runs. */
static inline bool thread_runs_generator_or_coroutine(const PyThreadState *state)
{
    return state->exc_info->previous_item;
}

/* The next two functions read the bytes that PyCode_GetCode returns, in which each instruction has two bytes. */

/* Whether a generator continues here after a `yield` or a `yield from`. The argument is 3 after an `await`. */
static inline bool instruction_follows_yield(const uint8_t *instruction)
{
    return instruction[0] == RESUME && ((instruction[1] & 3) == 1 || (instruction[1] & 3) == 2);
}

/* Whether the exception handler that starts here is the one that calls the `__exit__` of a `with` block. */
static inline bool handler_exits_with_block(const uint8_t *instruction)
{
    return instruction[0] == PUSH_EXC_INFO && instruction[2] == WITH_EXCEPT_START;
}

/* An entry of a code object's exception table. The numbers are offsets in bytes. */
struct handled_range {
    int start, end, handler;
};

/* Read the entry at `*place` in the table, which is sorted by `start`. Returns false at the end of the table.
 * An entry is four numbers. Each has six bits in a byte, and the seventh bit says that another byte follows. */
static inline bool code_next_handled_range(const PyCodeObject *code, Py_ssize_t *place, struct handled_range *range)
{
    const char *table = PyBytes_AS_STRING(code->co_exceptiontable);
    unsigned numbers[4] = {0};

    for (int i = 0; i < 4; i++) {
        do {
            if (*place >= PyBytes_GET_SIZE(code->co_exceptiontable))
                return false;
            numbers[i] = numbers[i] << 6 | (table[*place] & 63);
        } while (table[(*place)++] & 64);
    }
    *range = (struct handled_range){2 * numbers[0], 2 * (numbers[0] + numbers[1]), 2 * numbers[2]};
    return true;
}

/* Whether a frame at this offset has run before. */
static inline bool code_has_started(const PyCodeObject *code, long offset)
{
    return offset > 2 * code->_co_firsttraceable;
}

static inline uintptr_t code_address(const PyCodeObject *code, long offset)
{
    return (uintptr_t)code->co_code_adaptive + offset;
}

/* The code of frozen modules is static, and all interpreters share it. It is never freed, and must not be changed. */
static inline bool code_is_shared(PyCodeObject *code)
{
#if PY_VERSION_HEX < 0x030D0000
    return Py_REFCNT(code) >= 999999999;
#else
    (void)code;
    return false;
#endif
}

/* Before gh-128679, tracemalloc.stop() crashed a thread that was waiting for the GIL in the raw allocator's hook. */
static inline bool tracemalloc_can_stop_beside_threads(void)
{
    return Py_Version >= 0x030D0200 || (Py_Version >= 0x030C0900 && Py_Version < 0x030D0000);
}

/* Returns a new reference, or NULL with no exception set. */
static inline PyObject *frame_variable(PyFrameObject *frame, PyObject *name)
{
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *value = PyFrame_GetVar(frame, name);
#else
    PyObject *locals = PyFrame_GetLocals(frame);
    PyObject *value = locals && PyDict_Check(locals) ? dict_get(locals, name) : NULL;

    Py_XDECREF(locals);
#endif
    PyErr_Clear();
    return value;
}

/* Returns the place where a type's `__init__` keeps the C function that it calls, or NULL if it is not a slot
 * wrapper. */
static inline void **slot_wrapper_target(PyObject *wrapper)
{
    return Py_IS_TYPE(wrapper, &PyWrapperDescr_Type) ? &((PyWrapperDescrObject *)wrapper)->d_wrapped : NULL;
}

/* Returns whether this is one of the objects that `await` puts around a future, a coroutine or an asynchronous
 * generator. They have no attribute for the inner object, but it is the first one that their tp_traverse visits. */
static inline bool is_await_wrapper(PyObject *object)
{
    const char *name = Py_TYPE(object)->tp_name;

    return !strcmp(name, "_asyncio.FutureIter") || !strcmp(name, "async_generator_asend")
        || !strcmp(name, "async_generator_athrow") || !strcmp(name, "coroutine_wrapper");
}

#if !HAS_MONITORING

#define ASYNC_SEND_TYPE (&_PyAsyncGenASend_Type)
#define ASYNC_THROW_TYPE (&_PyAsyncGenAThrow_Type)

static inline bool code_yields_at(const PyCodeObject *code, long offset)
{
    return (uint8_t)code->co_code_adaptive[offset] == YIELD_VALUE;
}

static inline Py_tracefunc profile_function_of(const PyThreadState *state)
{
    return state->c_profilefunc;
}

/* Unlike PyEval_SetProfile, this works for any thread and runs no audit hook, which could let that thread end. */
static inline void profile_function_set(PyThreadState *state, Py_tracefunc function, PyObject *argument)
{
    state->c_profilefunc = function;
    Py_XSETREF(state->c_profileobj, Py_XNewRef(argument));
    state->cframe->use_tracing = !state->tracing && (function || state->c_tracefunc) ? 255 : 0;
}

static inline Py_tracefunc trace_function_of(const PyThreadState *state)
{
    return state->c_tracefunc;
}

/* The same for the trace function of a thread that has none of the program's. sys.gettrace() stays None. */
static inline void trace_function_set(PyThreadState *state, Py_tracefunc function)
{
    state->c_tracefunc = function;
    state->cframe->use_tracing = !state->tracing && (function || state->c_profilefunc) ? 255 : 0;
}

/* Replace the C function behind a built-in function, so that existing references to it change too. The original is kept
 * in `*usual`, and a `code` of NULL puts it back. */
static inline void builtin_replace(const char *module_name, const char *name, PyCFunction *usual, PyCFunction code)
{
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), module_name);
    PyModuleDef *definition = module && PyModule_Check(module) ? PyModule_GetDef(module) : NULL;

    for (PyMethodDef *method = definition ? definition->m_methods : NULL; method && method->ml_name; method++) {
        if (strcmp(method->ml_name, name) == 0) {
            *usual = *usual ? *usual : method->ml_meth;
            method->ml_meth = code ? code : *usual;
        }
    }
}

/* A number that changes whenever the dict does. */
static inline uint64_t dict_version(PyObject *dict)
{
    return ((PyDictObject *)dict)->ma_version_tag;
}

#endif
