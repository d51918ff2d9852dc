/* Get an event's fields from a log record. This calls nothing in logging, time or traceback, which may be mocked. */
#include "log_fields.h"

#include "exceptions.h"
#include "values.h"

#define MAX_SOURCES 4096 /* A program may create a logger for every request. */
#define MAX_CAUSES 8

enum { ASCTIME, MESSAGE, LOGGER, FUNCTION, LINE, LEVEL, THREAD, THREAD_NAME, EXCEPTION, LOG_FIELDS };

static const struct declaration declaration = {SOURCE_LOG, LOG_RECORD, "ssssqqQss", (const char *const[]){
    "asctime", "msg", "logger_name", "funcName", "lineno", "int_loglevel", "thread", "threadName", "exception"}};

static Source *declare(struct agent *agent, PyObject *key)
{
    const struct event_class *class = source_declare(&declaration);
    int64_t level = PyLong_AsLongLong(PyTuple_GET_ITEM(key, 1));
    Source *source = class ? source_new(agent, class, PyTuple_GET_ITEM(key, 0), NULL, level) : NULL;

    if (PyDict_GET_SIZE(agent->logs.sources) >= MAX_SOURCES)
        PyDict_Clear(agent->logs.sources);
    if (source && PyDict_SetItem(agent->logs.sources, key, (PyObject *)source) < 0)
        Py_CLEAR(source);
    return source;
}

/* A record from logging.makeLogRecord may have neither a name nor a level. */
Source *log_source(struct agent *agent, PyObject *record)
{
    PyObject *name = PyObject_GetAttr(record, agent->names.name);
    PyObject *level = name ? PyObject_GetAttr(record, agent->names.levelno) : NULL, *key = NULL;
    int overflow;

    if (level)
        key = Py_BuildValue("NL", PyUnicode_Check(name) ? PyUnicode_FromObject(name) : PyUnicode_New(0, 0),
            PyLong_Check(level) ? PyLong_AsLongLongAndOverflow(level, &overflow) : 0);
    Source *source = key ? (Source *)dict_get(agent->logs.sources, key) ?: declare(agent, key) : NULL;
    Py_XDECREF(key);
    Py_XDECREF(level);
    Py_XDECREF(name);
    return source;
}

static double number_in(PyObject *record, PyObject *name)
{
    PyObject *object = PyObject_GenericGetAttr(record, name);
    double number = object && (PyFloat_Check(object) || PyLong_CheckExact(object)) ? PyFloat_AsDouble(object) : -1;

    Py_XDECREF(object);
    PyErr_Clear();
    return number;
}

static PyObject *format_time(struct agent *agent, PyObject *record)
{
    double created = number_in(record, agent->names.created), milliseconds = number_in(record, agent->names.msecs);
    char text[64];
    struct tm fields;
    bool is_in_range = created >= 0 && created < 1e15 && milliseconds >= 0 && milliseconds < 1e6;

    if (!is_in_range || !localtime_r(&(time_t){created}, &fields))
        return PyUnicode_New(0, 0);
    size_t length = strftime(text, sizeof text, "%Y-%m-%d %H:%M:%S", &fields);
    snprintf(text + length, sizeof text - length, ",%03d", (int)milliseconds);
    return PyUnicode_FromString(text);
}

/* Returns a new reference to the record's exception, or NULL if it has none. */
static PyObject *exception_in(struct agent *agent, PyObject *record)
{
    PyObject *info = PyObject_GenericGetAttr(record, agent->names.exc_info);
    PyObject *exception = info && PyTuple_Check(info) && PyTuple_GET_SIZE(info) == 3 ? PyTuple_GET_ITEM(info, 1) : NULL;

    exception = exception && PyExceptionInstance_Check(exception) ? Py_NewRef(exception) : NULL;
    Py_XDECREF(info);
    PyErr_Clear();
    return exception;
}

bool log_has_exception(struct agent *agent, PyObject *record)
{
    PyObject *exception = exception_in(agent, record);

    Py_XDECREF(exception);
    return exception;
}

static void add_traceback(PyObject **text, PyObject *exception)
{
    PyObject *traceback = PyException_GetTraceback(exception);

    if (traceback)
        PyUnicode_AppendAndDel(text, PyUnicode_FromString("Traceback (most recent call last):\n"));
    for (PyTracebackObject *entry = (PyTracebackObject *)traceback; *text && entry; entry = entry->tb_next) {
        PyCodeObject *code = PyFrame_GetCode(entry->tb_frame);

        PyUnicode_AppendAndDel(text, PyUnicode_FromFormat("  File \"%U\", line %d, in %U\n", code_file(code),
                                         PyCode_Addr2Line(code, entry->tb_lasti), code_name(code)));
        Py_DECREF(code);
    }
    Py_XDECREF(traceback);
}

/* Format the exception as the traceback module does, but without the lines of source code. */
static void add_exception(struct agent *agent, PyObject **text, PyObject *exception, int causes)
{
    PyObject *cause = PyException_GetCause(exception), *earlier = Py_XNewRef(cause);

    if (!cause && !((PyBaseExceptionObject *)exception)->suppress_context)
        earlier = PyException_GetContext(exception);
    if (earlier && causes && PyExceptionInstance_Check(earlier)) {
        add_exception(agent, text, earlier, causes - 1);
        PyUnicode_AppendAndDel(text, PyUnicode_FromString(cause
                ? "\n\nThe above exception was the direct cause of the following exception:\n\n"
                : "\n\nDuring handling of the above exception, another exception occurred:\n\n"));
    }
    Py_XDECREF(earlier);
    Py_XDECREF(cause);
    add_traceback(text, exception);
    PyObject *words = *text ? PyObject_Str(exception) : NULL;
    if (*text && !words)
        exception_clear_or_postpone(agent);
    const char *separator = words && !PyUnicode_GET_LENGTH(words) ? "" : ": ";
    if (*text)
        PyUnicode_AppendAndDel(text,
            PyUnicode_FromFormat("%s%s%V", Py_TYPE(exception)->tp_name, separator, words, "<exception str() failed>"));
    Py_XDECREF(words);
}

/* A handler's formatter has usually left the text in the record. */
static PyObject *format_exception(struct agent *agent, PyObject *record)
{
    PyObject *text = PyObject_GenericGetAttr(record, agent->names.exc_text);

    if (text && PyUnicode_Check(text) && PyUnicode_GET_LENGTH(text))
        return text;
    Py_XDECREF(text);
    PyErr_Clear();
    PyObject *exception = exception_in(agent, record);
    text = PyUnicode_New(0, 0);
    if (text && exception)
        add_exception(agent, &text, exception, MAX_CAUSES);
    Py_XDECREF(exception);
    return text;
}

/* With some settings, logging stores None in place of a number. */
static PyObject *number_or_zero(PyObject *object)
{
    if (object == Py_None)
        Py_SETREF(object, PyLong_FromLong(0));
    return object;
}

int log_emit(Source *source, PyObject *record, PyObject *message)
{
    struct agent *agent = source->agent;
    struct event event = {&source->source, .wanted = ALL_CHANNELS};
    struct value values[LOG_FIELDS];
    PyObject *objects[LOG_FIELDS] = {[MESSAGE] = Py_XNewRef(message), [LOGGER] = Py_NewRef(source->name)};
    bool has_all = message && (objects[ASCTIME] = format_time(agent, record))
        && (objects[FUNCTION] = PyObject_GetAttr(record, agent->names.funcName))
        && (objects[LINE] = number_or_zero(PyObject_GetAttr(record, agent->names.lineno)))
        && (objects[LEVEL] = PyLong_FromLongLong(source->source.subject.level))
        && (objects[THREAD] = number_or_zero(PyObject_GetAttr(record, agent->names.thread)))
        && (objects[THREAD_NAME] = PyObject_GetAttr(record, agent->names.threadName))
        && (objects[EXCEPTION] = format_exception(agent, record));

    /* A test may have replaced the function that gives the thread's id. */
    if (has_all && !PyLong_CheckExact(objects[THREAD]))
        Py_SETREF(objects[THREAD], PyLong_FromUnsignedLong(PyThread_get_thread_ident()));
    has_all = has_all && objects[THREAD];
    int outcome = has_all ? source_emit(source, &event, values, 0, objects) : source_drop_event(source, &event);
    for (int i = 0; i < LOG_FIELDS; i++)
        Py_XDECREF(objects[i]);
    return outcome;
}
