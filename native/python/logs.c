/* Record each log record without changing what the program logs.
 *
 * Adding a handler would change it: basicConfig does nothing if the root logger has a handler. So we wrap
 * Logger.callHandlers.
 *
 * Formatting a message runs the program's code, which may have side effects. So we also wrap the record's getMessage,
 * and use the message that a handler made. The tracer formats the message itself only if no handler did.
 */
#include "logs.h"

#include "exceptions.h"
#include "log_fields.h"
#include "patches.h"

/* Wrap the method in the class that defines it, which may be a base class of `type`. */
static void wrap_method(struct agent *agent, PyTypeObject *type, PyObject *name, vectorcallfunc call)
{
    PyObject *method = NULL;

    for (Py_ssize_t i = 0; !method && i < PyTuple_GET_SIZE(type->tp_mro); i++) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->tp_mro, i);

        if (base->tp_flags & Py_TPFLAGS_HEAPTYPE && (method = dict_get(base->tp_dict, name)))
            patch_python_method(agent, (PyObject *)base, name, call);
    }
    Py_XDECREF(method);
}

/* While its handlers run, a record has a state: first its Source, and later a tuple of the Source and the message. The
 * state is in a dict and not on the C stack, because a handler may switch greenlets. This function removes the state
 * and returns it, or returns NULL. */
static PyObject *take_state(struct agent *agent, PyObject *record)
{
    PyObject *key = PyDict_GET_SIZE(agent->logs.in_handlers) ? PyLong_FromVoidPtr(record) : NULL;
    PyObject *state = key ? dict_get(agent->logs.in_handlers, key) : NULL;

    if (state && PyDict_DelItem(agent->logs.in_handlers, key) < 0)
        Py_CLEAR(state);
    Py_XDECREF(key);
    PyErr_Clear();
    return state;
}

static bool put_state(struct agent *agent, PyObject *record, PyObject *state)
{
    PyObject *key = state ? PyLong_FromVoidPtr(record) : NULL;
    bool is_put = key && PyDict_SetItem(agent->logs.in_handlers, key, state) == 0;

    Py_XDECREF(key);
    PyErr_Clear();
    return is_put;
}

/* Returns the message that the tracer formatted earlier, if the record still has the same format and arguments. */
static PyObject *take_message(struct agent *agent, PyObject *record)
{
    PyObject *key = PyDict_GET_SIZE(agent->logs.formatted) ? PyWeakref_NewRef(record, NULL) : NULL;
    PyObject *kept = key ? dict_get(agent->logs.formatted, key) : NULL, *message = NULL;

    if (kept && PyDict_DelItem(agent->logs.formatted, key) == 0) {
        PyObject *format = PyObject_GenericGetAttr(record, agent->names.msg);
        PyObject *args = format ? PyObject_GenericGetAttr(record, agent->names.args) : NULL;

        if (format == PyTuple_GET_ITEM(kept, 0) && args == PyTuple_GET_ITEM(kept, 1))
            message = Py_NewRef(PyTuple_GET_ITEM(kept, 2));
        Py_XDECREF(format);
        Py_XDECREF(args);
    }
    Py_XDECREF(kept);
    Py_XDECREF(key);
    PyErr_Clear();
    return message;
}

static bool runs_programs_code(PyObject *object)
{
    for (Py_ssize_t i = 0; PyTuple_CheckExact(object) && i < PyTuple_GET_SIZE(object); i++)
        if (Py_TYPE(PyTuple_GET_ITEM(object, i))->tp_flags & Py_TPFLAGS_HEAPTYPE)
            return true;
    return Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE || PyDict_CheckExact(object);
}

/* A handler has kept the record to format it later. Keep the message, so that the arguments' code does not run
 * twice. */
static void keep_message(struct agent *agent, PyObject *record, PyObject *message)
{
    PyObject *format = PyObject_GenericGetAttr(record, agent->names.msg);
    PyObject *args = format ? PyObject_GenericGetAttr(record, agent->names.args) : NULL;

    if (args && (runs_programs_code(format) || runs_programs_code(args))) {
        PyObject *key = PyWeakref_NewRef(record, agent->logs.forget), *kept = PyTuple_Pack(3, format, args, message);

        if (key && kept)
            PyDict_SetItem(agent->logs.formatted, key, kept);
        Py_XDECREF(key);
        Py_XDECREF(kept);
    }
    Py_XDECREF(format);
    Py_XDECREF(args);
    PyErr_Clear();
}

static PyObject *forget_message(PyObject *self, PyObject *const *args, size_t count, PyObject *Py_UNUSED(keywords))
{
    if (PyVectorcall_NARGS(count) == 1 && PyDict_DelItem(((Callback *)self)->agent->logs.formatted, args[0]) < 0)
        PyErr_Clear();
    Py_RETURN_NONE;
}

/* This is called from inside the logging module, so an exception is postponed and not raised here. */
static void emit_without_raising(Source *source, PyObject *record, PyObject *message)
{
    PyThreadState *state = PyThreadState_Get();

    recursion_allow(state, EXTRA_RECURSION);
    if (log_emit(source, record, message) < 0)
        exception_postpone(exception_take());
    recursion_allow(state, -EXTRA_RECURSION);
}

static void count_failure(Source *source)
{
    PyObject *exception = exception_take();

    emit(source->agent, tracer_thread(), &(struct event){&source->source, .wanted = ALL_CHANNELS});
    tracer_note("records of the logger '%.200s' were dropped, as formatting them raised %s", source->name_text.text,
        Py_TYPE(exception)->tp_name);
    exception_restore(exception);
}

static PyObject *get_message(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    struct agent *agent = ((Callback *)self)->agent;
    PyObject *record = PyVectorcall_NARGS(count) == 1 && !keywords ? args[0] : NULL;
    PyObject *state = record ? take_state(agent, record) : NULL, *message = record ? take_message(agent, record) : NULL;

    message = message ?: PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, keywords);
    if (!state)
        return message;
    if (PyTuple_Check(state)) {
        PyObject *exception = exception_take();

        put_state(agent, record, state);
        exception_restore(exception);
    } else if (!message) {
        count_failure((Source *)state);
    } else {
        /* A formatter formats the exception after the message, so a record with an exception is written later. */
        PyObject *pair = log_has_exception(agent, record) ? PyTuple_Pack(2, state, message) : NULL;

        if (!put_state(agent, record, pair))
            emit_without_raising((Source *)state, record, message);
        Py_XDECREF(pair);
    }
    Py_DECREF(state);
    return message;
}

static void format_and_emit(Source *source, PyObject *record, bool is_kept)
{
    PyThreadState *state = PyThreadState_Get();

    recursion_allow(state, EXTRA_RECURSION);
    PyThreadState_EnterTracing(state);
    PyObject *message = PyObject_CallMethodNoArgs(record, source->agent->names.getMessage);
    PyThreadState_LeaveTracing(state);
    recursion_allow(state, -EXTRA_RECURSION);
    if (message && is_kept)
        keep_message(source->agent, record, message);
    emit_without_raising(source, record, message);
    Py_XDECREF(message);
}

/* Returns whether the record will become an event. If its handlers are already running, one of them is passing it on to
 * another logger, and it must not be written twice. */
static bool expect_record(struct agent *agent, PyObject *record)
{
    PyObject *state = take_state(agent, record);
    bool is_new = !state;

    if (is_new && !(state = (PyObject *)log_source(agent, record))) {
        exception_clear_or_postpone(agent);
        return false;
    }
    if (is_new && !source_is_enabled(&((Source *)state)->source)) {
        Py_DECREF(state);
        return false;
    }
    wrap_method(agent, Py_TYPE(record), agent->names.getMessage, get_message);
    if (!put_state(agent, record, state) && is_new)
        subject_count_loss(&((Source *)state)->source.subject, ALL_CHANNELS);
    Py_DECREF(state);
    return is_new;
}

static PyObject *call_handlers(PyObject *self, PyObject *const *args, size_t count, PyObject *keywords)
{
    struct agent *agent = ((Callback *)self)->agent;
    bool is_recording = tracer_is_recording();

    hooks_update_if_stale(agent);
    if (!is_recording || PyVectorcall_NARGS(count) != 2 || keywords || !expect_record(agent, args[1]))
        return PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, keywords);
    PyObject *record = args[1];
    Py_ssize_t references = Py_REFCNT(record);
    PyObject *result = PyObject_Vectorcall(((Callback *)self)->wrapped, args, count, keywords);
    PyObject *exception = exception_take(), *state = take_state(agent, record);
    if (state && PyTuple_Check(state))
        emit_without_raising((Source *)PyTuple_GET_ITEM(state, 0), record, PyTuple_GET_ITEM(state, 1));
    else if (state)
        format_and_emit((Source *)state, record, Py_REFCNT(record) > references);
    Py_XDECREF(state);
    exception_restore(exception);
    return result;
}

void logs_watch(struct agent *agent, PyObject *module)
{
    PyObject *logger = PyModule_Check(module) ? dict_get(PyModule_GetDict(module), agent->names.Logger) : NULL;

    if (logger && PyType_Check(logger))
        wrap_method(agent, (PyTypeObject *)logger, agent->names.callHandlers, call_handlers);
    Py_XDECREF(logger);
}

int logs_init(struct agent *agent)
{
    bool has_all = (agent->logs.sources = PyDict_New()) && (agent->logs.in_handlers = PyDict_New())
        && (agent->logs.formatted = PyDict_New()) && (agent->logs.forget = callback_new(agent, forget_message, NULL));

    return has_all ? 0 : -1;
}
