/* Declare a program's own events, and write them. */
#include "tracepoint.h"

#include "exceptions.h"
#include "source_object.h"
#include "values.h"

#define MAX_NAME_LENGTH 255

static Py_ssize_t field_index(const Source *self, PyObject *name)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->fields); i++)
        if (PyTuple_GET_ITEM(self->fields, i) == name)
            return i;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(self->fields); i++)
        if (PyUnicode_Compare(PyTuple_GET_ITEM(self->fields, i), name) == 0)
            return i;
    return -1;
}

static bool order_values(const Source *self, PyObject *const *args, Py_ssize_t count, PyObject *names,
    PyObject **ordered)
{
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;

    if (count + named != PyTuple_GET_SIZE(self->fields)) {
        PyErr_Format(PyExc_TypeError, "%zd values for the fields %R", count + named, self->fields);
        return false;
    }
    for (Py_ssize_t i = 0; i < count + named; i++)
        ordered[i] = i < count ? args[i] : NULL;
    for (Py_ssize_t i = 0; i < named; i++) {
        Py_ssize_t index = field_index(self, PyTuple_GET_ITEM(names, i));

        if (index < 0 || ordered[index]) {
            PyErr_Format(PyExc_TypeError, "unknown or repeated field %R", PyTuple_GET_ITEM(names, i));
            return false;
        }
        ordered[index] = args[count + i];
    }
    return true;
}

static always_inline bool write_quickly(Source *self, PyObject *const *args, Py_ssize_t count)
{
    const char *codes = self->source.subject.class->codes;
    struct thread *thread = tracer_thread();
    struct quick_event event;
    char *cursor = likely(thread) ? quick_begin(&event, &self->source, thread, 0, 0) : NULL;

    if (!cursor)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        if (unlikely(!(cursor = put_unconverted(cursor, event.stream->limit, codes[i], args[i])))) {
            quick_cancel(&event);
            return false;
        }
    }
    quick_commit(&event, cursor);
    return true;
}

static never_inline PyObject *write_slowly(Source *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *ordered[MAX_FIELDS];
    struct value values[MAX_FIELDS];
    struct event event = {&self->source, .wanted = ALL_CHANNELS};

    if (!order_values(self, args, count, names, ordered))
        return source_drop_event(self, &event) < 0 ? NULL : Py_NewRef(Py_None);
    if (names && load_relaxed(self->source.quick) && write_quickly(self, ordered, PyTuple_GET_SIZE(self->fields)))
        Py_RETURN_NONE;
    return source_emit(self, &event, values, 0, ordered) < 0 ? NULL : Py_NewRef(Py_None);
}

static never_inline PyObject *write_enabled(Source *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    if (likely(!names && count == PyTuple_GET_SIZE(self->fields) && write_quickly(self, args, count))
        || !is_enabled(self->agent, &self->source))
        Py_RETURN_NONE;
    return write_slowly(self, args, count, names);
}

/* A tracepoint is a bound method, because the interpreter calls those faster than other callable objects. */
static PyObject *tracepoint_call(Source *self, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    if (load_relaxed(self->source.quick) && source_is_bound(&self->source))
        return write_enabled(self, args, count, names);
    if (!is_enabled(self->agent, &self->source))
        Py_RETURN_NONE;
    return write_slowly(self, args, count, names);
}

/* Tracepoints can be pickled, because a function that is sent to another process is pickled with those that it uses. */
static PyObject *tracepoint_reduce(Source *self, PyObject *Py_UNUSED(unused))
{
    const char *codes = self->source.subject.class->codes;

    return Py_BuildValue("O(OOs)", self->agent->declare_again, self->name, self->fields, codes);
}

static PyMethodDef methods[] = {
    {"emit", AS_METHOD(tracepoint_call), METH_FASTCALL | METH_KEYWORDS, "Record an event with these values."},
    {"__reduce__", AS_METHOD(tracepoint_reduce), METH_NOARGS, NULL},
    {0},
};

int tracepoints_init(struct agent *agent)
{
    return (agent->tracepoints = PyDict_New()) ? sources_init(agent, methods) : -1;
}

static bool is_one_word(PyObject *text)
{
    for (Py_ssize_t i = 0; i < PyUnicode_GET_LENGTH(text); i++)
        if (PyUnicode_READ_CHAR(text, i) == ' ' || !Py_UNICODE_ISPRINTABLE(PyUnicode_READ_CHAR(text, i)))
            return false;
    return PyUnicode_GET_LENGTH(text) > 0;
}

static bool check_name(PyObject *name)
{
    static const char *const reserved[] = {SPAN_BEGIN, SPAN_END, CALL_EVENT, RESUME_EVENT, RETURN_EVENT, YIELD_EVENT,
        TASK_SWITCH, GC_BEGIN, GC_END, LOG_RECORD};

    if (!PyUnicode_Check(name) || !is_one_word(name))
        return raise_error("a tracepoint's name is text without spaces, such as 'web:request', not %.80R", name);
    if (PyUnicode_GET_LENGTH(name) > MAX_NAME_LENGTH)
        return raise_error("a tracepoint's name has %zd characters, and the limit is %d", PyUnicode_GET_LENGTH(name),
            MAX_NAME_LENGTH);
    for (size_t i = 0; i < COUNT_OF(reserved); i++)
        if (!PyUnicode_CompareWithASCIIString(name, reserved[i]))
            return raise_error("%R is one of pmutrace's own events; give the tracepoint another name", name);
    return true;
}

/* Each tracepoint has one source, however often it is declared. */
static PyObject *find_source(struct agent *agent, PyObject *name, PyObject *fields, const char *codes)
{
    const char *text = PyUnicode_AsUTF8(name);
    struct declaration own = {SOURCE_TRACEPOINT, text, "", NULL};
    const struct event_class *class = text ? declare_fields(own, name, fields, codes) : NULL;
    PyObject *key = class ? PyLong_FromVoidPtr((void *)class) : NULL, *exact = key ? PyUnicode_FromObject(name) : NULL;
    PyObject *made = exact ? (PyObject *)source_new(agent, class, exact, fields, 0) : NULL;
    PyObject *source = made ? Py_XNewRef(PyDict_SetDefault(agent->tracepoints, key, made)) : NULL;

    Py_XDECREF(made);
    Py_XDECREF(exact);
    Py_XDECREF(key);
    return source;
}

static char code_of_type(PyObject *object)
{
    PyTypeObject *type = (PyTypeObject *)object;

    if (type == &PyLong_Type)
        return CODE_S64;
    if (type == &PyFloat_Type)
        return CODE_DOUBLE;
    if (type == &PyBool_Type)
        return CODE_BOOL;
    if (type == &PyUnicode_Type)
        return CODE_STRING;
    return type == &PyBytes_Type ? CODE_BYTES : CODE_NONE;
}

PyObject *tracepoint_declare(struct agent *agent, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    char codes[MAX_FIELDS + 1] = "";

    if (count != 1)
        return PyErr_Format(PyExc_TypeError,
            "tracepoint() takes a name, then fields by keyword (%zd positional arguments given)", count);
    if (!check_name(args[0]))
        return NULL;
    for (Py_ssize_t i = 0; names && i < SMALLER(PyTuple_GET_SIZE(names), MAX_FIELDS); i++)
        if (!(codes[i] = code_of_type(args[1 + i])))
            return raise_error("the field %R of %R is declared as %.80R; use int, float, bool, str or bytes",
                PyTuple_GET_ITEM(names, i), args[0], args[1 + i]);
    PyObject *fields = names ? Py_NewRef(names) : PyTuple_New(0);
    PyObject *source = fields ? find_source(agent, args[0], fields, codes) : NULL;
    PyObject *method = source ? PyCFunction_New(&methods[0], source) : NULL;
    Py_XDECREF(source);
    Py_XDECREF(fields);
    return method;
}

PyObject *tracepoint_declare_again(struct agent *agent, PyObject *args)
{
    PyObject *name, *fields;
    const char *codes;

    if (!PyArg_ParseTuple(args, "UO!s", &name, &PyTuple_Type, &fields, &codes) || !check_name(name))
        return NULL;
    size_t count = PyTuple_GET_SIZE(fields);
    bool is_valid = strlen(codes) == count && strspn(codes, "qd?sy") == count;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fields); i++)
        is_valid &= PyUnicode_Check(PyTuple_GET_ITEM(fields, i));
    if (!is_valid)
        return PyErr_Format(PyExc_ValueError, "not a pickled tracepoint");
    return find_source(agent, name, fields, codes);
}
