/* A declared kind of event, which the program calls with the values of its fields. */
#include "append.h"

static Py_ssize_t field_index(const Source *source, PyObject *name)
{
    for (Py_ssize_t i = 0; i < source->field_count; i++)
        if (PyTuple_GET_ITEM(source->fields, i) == name)
            return i;
    for (Py_ssize_t i = 0; i < source->field_count; i++)
        if (PyUnicode_Compare(PyTuple_GET_ITEM(source->fields, i), name) == 0)
            return i;
    return -1;
}

static bool arrange(const Source *source, PyObject *const *args, Py_ssize_t count, PyObject *names, PyObject **ordered)
{
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;

    if (count + named != source->field_count) {
        PyErr_Format(PyExc_TypeError, "%zd values for the fields %R", count + named, source->fields);
        return false;
    }
    for (Py_ssize_t i = 0; i < source->field_count; i++)
        ordered[i] = i < count ? args[i] : NULL;
    for (Py_ssize_t i = 0; i < named; i++) {
        Py_ssize_t index = field_index(source, PyTuple_GET_ITEM(names, i));

        if (index < 0 || ordered[index]) {
            PyErr_Format(PyExc_TypeError, "unknown or repeated field %R", PyTuple_GET_ITEM(names, i));
            return false;
        }
        ordered[index] = args[count + i];
    }
    return true;
}

/* A finalizer can hit a tracepoint in the middle of the runtime's own code, which is not re-entrant. */
static void defer(Source *source, Thread *thread, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    Py_ssize_t total = count + (names ? PyTuple_GET_SIZE(names) : 0);
    PyObject *call = PyTuple_New(2 + total);

    if (call) {
        PyTuple_SET_ITEM(call, 0, Py_NewRef(source));
        PyTuple_SET_ITEM(call, 1, Py_NewRef(names ? names : Py_None));
        for (Py_ssize_t i = 0; i < total; i++)
            PyTuple_SET_ITEM(call, 2 + i, Py_NewRef(args[i]));
    }
    if (!call || (!thread->deferred && !(thread->deferred = PyList_New(0))) || PyList_Append(thread->deferred, call)) {
        PyErr_Clear();
        streams_lose();
    }
    Py_XDECREF(call);
}

__attribute__((noinline)) void source_hit(Source *source, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    PyObject *ordered[SPAN_FIELDS + MAX_FIELDS];
    struct value values[SPAN_FIELDS + MAX_FIELDS];
    Thread *thread = thread_current();
    Py_ssize_t done = 0;

    if (unlikely(!thread)) {
        streams_lose();
        return;
    }
    if (unlikely(thread->busy)) {
        defer(source, thread, args, count, names);
        return;
    }
    if (!source_is_enabled(source, thread))
        return;
    if (unlikely(names || count != source->field_count)) {
        if (!arrange(source, args, count, names, ordered)) {
            source_refuse(source, thread);
            return;
        }
        args = ordered;
    }
    while (done < source->field_count && likely(value_convert(&values[done], source->codes[done], args[done])))
        done++;
    if (likely(done == source->field_count))
        source_emit(source, thread, values, ALL_STREAMS);
    else
        source_refuse(source, thread);
    values_release(values, done);
}

void emit_deferred(Thread *thread)
{
    PyObject *calls = thread->deferred;

    thread->deferred = NULL;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(calls); i++) {
        PyObject *call = PyList_GET_ITEM(calls, i), **items = &PyTuple_GET_ITEM(call, 0);
        PyObject *names = items[1] == Py_None ? NULL : items[1];
        Py_ssize_t count = PyTuple_GET_SIZE(call) - 2 - (names ? PyTuple_GET_SIZE(names) : 0);

        if (is_recording())
            source_hit((Source *)items[0], items + 2, count, names);
    }
    Py_DECREF(calls);
}

/* Store a value of its field's exact type as it is. Returns NULL for any other, or if it does not fit. */
static always_inline char *put_plain(char *cursor, const char *limit, char code, PyObject *object)
{
    int64_t integer;

    if (unlikely(limit - cursor < 8))
        return NULL;
    if (code == CODE_S64) {
        int overflow = 0;

        if (unlikely(!is_small_int(object, &integer))) {
            if (!PyLong_CheckExact(object))
                return NULL;
            integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        }
        return overflow ? NULL : put(cursor, &integer, 8);
    }
    if (code == CODE_DOUBLE)
        return PyFloat_CheckExact(object) ? put(cursor, &((PyFloatObject *)object)->ob_fval, 8) : NULL;
    if (code == CODE_BOOL)
        return PyBool_Check(object) ? put(cursor, &(bool){object == Py_True}, 1) : NULL;
    if (code != CODE_STRING || !PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object))
        return NULL;
    Py_ssize_t size = PyUnicode_GET_LENGTH(object) + 1;
    if (size > limit - cursor || size > MAX_LENGTH)
        return NULL;
    return stpcpy(cursor, PyUnicode_DATA(object)) + 1 == cursor + size ? cursor + size : NULL;
}

static always_inline bool hit_quickly(Source *source, PyObject *const *args)
{
    Thread *thread = thread_current();
    uint64_t now;
    char *cursor = likely(thread) ? quick_begin(source, thread, 0, &now) : NULL;

    if (!cursor)
        return false;
    Stream *stream = source->quick->stream;
    for (Py_ssize_t i = 0; i < source->field_count; i++) {
        if (unlikely(!(cursor = put_plain(cursor, stream->limit, source->codes[i], args[i])))) {
            append_cancel(stream);
            return false;
        }
    }
    append_commit(stream, cursor, now);
    return true;
}

static __attribute__((noinline)) PyObject *call_enabled(
    Source *source, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    if (!(likely(!names && count == source->field_count) && hit_quickly(source, args)) && is_recording())
        source_hit(source, args, count, names);
    Py_RETURN_NONE;
}

/* A method, since the interpreter has a shorter way to call those than to call an object. */
static PyObject *source_call(Source *source, PyObject *const *args, Py_ssize_t count, PyObject *names)
{
    if (source->quick && source->epoch == board.epoch)
        return call_enabled(source, args, count, names);
    if (is_recording() && (source->epoch != board.epoch || board.stale || PyTuple_GET_SIZE(source->bindings)))
        source_hit(source, args, count, names);
    Py_RETURN_NONE;
}

static PyObject *source_enabled(Source *source, PyObject *Py_UNUSED(unused))
{
    Thread *thread = is_recording() ? thread_current() : NULL;

    return PyBool_FromLong(thread && (thread->busy || source_is_enabled(source, thread)));
}

static PyObject *source_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *kind, *selector, *name, *fields, *codes;
    int level = 0;

    if (!PyArg_ParseTuple(args, "UUUO!U|i", &kind, &selector, &name, &PyTuple_Type, &fields, &codes, &level))
        return NULL;
    if (PyTuple_GET_SIZE(fields) != PyUnicode_GET_LENGTH(codes) || PyTuple_GET_SIZE(fields) > SPAN_FIELDS + MAX_FIELDS
        || !PyUnicode_IS_ASCII(codes))
        return PyErr_Format(PyExc_ValueError, "too many fields, or not one code for each");
    Source *source = (Source *)type->tp_alloc(type, 0);
    if (!source)
        return NULL;
    source->bindings = PyTuple_New(0);
    source->kind = Py_NewRef(kind);
    source->selector = Py_NewRef(selector);
    source->name = Py_NewRef(name);
    source->fields = Py_NewRef(fields);
    source->code_text = Py_NewRef(codes);
    source->codes = PyUnicode_DATA(codes);
    source->field_count = PyTuple_GET_SIZE(fields);
    source->level = level;
    source->in_task = !PyUnicode_CompareWithASCIIString(kind, "span")
        || !PyUnicode_CompareWithASCIIString(kind, "call");
    return (PyObject *)source;
}

static void source_dealloc(Source *source)
{
    Py_DECREF(source->bindings);
    Py_DECREF(source->kind);
    Py_DECREF(source->selector);
    Py_DECREF(source->name);
    Py_DECREF(source->fields);
    Py_DECREF(source->code_text);
    Py_TYPE(source)->tp_free(source);
}

/* A function that is sent to another process takes the tracepoints that it uses along. */
static PyObject *source_reduce(Source *source, PyObject *Py_UNUSED(unused))
{
    return Py_BuildValue(
        "N(OOO)", PyObject_GetAttrString(runtime, "declare"), source->name, source->fields, source->code_text);
}

PyTypeObject Source_Type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.writer.Source",
    .tp_basicsize = sizeof(Source),
    .tp_new = source_new,
    .tp_dealloc = (destructor)source_dealloc,
    .tp_methods = (PyMethodDef[]){
        {"emit", _PyCFunction_CAST(source_call), METH_FASTCALL | METH_KEYWORDS, "Record an event with these values."},
        {"enabled", (PyCFunction)source_enabled, METH_NOARGS, NULL},
        {"__reduce__", (PyCFunction)source_reduce, METH_NOARGS, NULL},
        {0},
    },
    .tp_members = (PyMemberDef[]){
        {"kind", T_OBJECT, offsetof(Source, kind), READONLY, NULL},
        {"selector", T_OBJECT, offsetof(Source, selector), READONLY, NULL},
        {"name", T_OBJECT, offsetof(Source, name), READONLY, NULL},
        {"fields", T_OBJECT, offsetof(Source, fields), READONLY, NULL},
        {"codes", T_OBJECT, offsetof(Source, code_text), READONLY, NULL},
        {"level", T_INT, offsetof(Source, level), READONLY, NULL},
        {0},
    },
};
