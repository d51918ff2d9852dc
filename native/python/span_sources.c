/* Declare spans as the program first uses them, and remember the recent ones. */
#include "span_sources.h"

#include "exceptions.h"

#define MAX_NAMES 4096 /* A program may generate a new name for every span. */
#define MAX_VARIANTS 64 /* It may also generate the names of the fields. */

static const char *const own_fields[SPAN_FIELDS] = {"span_name", "span_id", "tid"};

static char code_of(PyObject *object)
{
    int overflow;

    if (PyBool_Check(object))
        return CODE_BOOL;
    if (PyLong_Check(object))
        return PyLong_AsLongLongAndOverflow(object, &overflow) == -1 && overflow ? CODE_STRING : CODE_S64;
    if (PyFloat_Check(object))
        return CODE_DOUBLE;
    if (PyBytes_Check(object) || PyByteArray_Check(object))
        return CODE_BYTES;
    return PyIndex_Check(object) && !PySequence_Check(object) ? CODE_S64 : CODE_STRING;
}

static bool has_fields(const Source *source, PyObject *names, const char *codes, Py_ssize_t count, bool is_end)
{
    if (PyTuple_GET_SIZE(source->fields) != count || source->source.skips_filters != is_end)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *ours = PyTuple_GET_ITEM(source->fields, i), *theirs = PyTuple_GET_ITEM(names, i);

        if (source->source.subject.class->codes[SPAN_FIELDS + i] != codes[i]
            || (ours != theirs && PyUnicode_Compare(ours, theirs)))
            return false;
    }
    return true;
}

static Source *declare(struct agent *agent, PyObject *name, PyObject *names, const char *codes, bool is_end)
{
    PyObject *fields = names ? Py_NewRef(names) : PyTuple_New(0);
    struct declaration own = {SOURCE_SPAN, is_end ? SPAN_END : SPAN_BEGIN, "sQi", own_fields};
    const struct event_class *begin = fields ? declare_fields(own, name, fields, codes) : NULL;
    struct declaration end_without_fields = {SOURCE_SPAN, SPAN_END, "sQi", own_fields};
    const struct event_class *end = begin ? source_declare(&end_without_fields) : NULL;
    Source *source = end ? source_new(agent, begin, name, fields, 0) : NULL;

    if (source) {
        source_init(&source->span_end, (struct subject){end, .name = source->source.subject.name});
        source->span_end.skips_filters = true;
        source->source.skips_filters = is_end;
    } else if (!PyErr_Occurred()) {
        PyErr_NoMemory();
    }
    Py_XDECREF(fields);
    return source;
}

static Source *find(struct agent *agent, PyObject *name, PyObject *names, const char *codes, Py_ssize_t count,
    bool is_end)
{
    Source *first = (Source *)dict_get(agent->spans, name), *source = first;
    int variants = 0;

    for (; source && !has_fields(source, names, codes, count, is_end); source = source->same_name)
        variants++;
    if (likely(source)) {
        Py_INCREF(source);
        Py_DECREF(first);
        return source;
    }
    tracer_pause(own_thread);
    hooks_first_use(agent);
    if ((source = declare(agent, name, names, codes, is_end))) {
        source->same_name = variants < MAX_VARIANTS ? (Source *)Py_XNewRef(first) : NULL;
        if (PyDict_GET_SIZE(agent->spans) >= MAX_NAMES)
            PyDict_Clear(agent->spans);
        if (PyDict_SetItem(agent->spans, name, (PyObject *)source) < 0)
            Py_CLEAR(source);
    }
    Py_XDECREF(first);
    tracer_resume(own_thread);
    return source;
}

Source *span_source(struct agent *agent, PyObject *name, PyObject *names, PyObject *const *values, bool is_end)
{
    char codes[MAX_FIELDS];
    Py_ssize_t count = names ? PyTuple_GET_SIZE(names) : 0;

    if (unlikely(!PyUnicode_Check(name) || !PyUnicode_GET_LENGTH(name))) {
        if (PyCallable_Check(name))
            return raise_error("a span needs a name: write @pmutrace.span('name'), not @pmutrace.span");
        return raise_error("a span's name is text, such as 'parse', not %.80R", name);
    }
    for (Py_ssize_t i = 0; i < SMALLER(count, MAX_FIELDS); i++)
        codes[i] = code_of(values[i]);
    PyObject *exact = PyUnicode_FromObject(name);
    Source *source = exact ? find(agent, exact, names, codes, count, is_end) : NULL;
    Py_XDECREF(exact);
    return source;
}
