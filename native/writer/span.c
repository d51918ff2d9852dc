/* A named stretch of a program: a context manager, an asynchronous one, or a decorator. */
#include "writer.h"

#define MAX_NAMES 4096 /* A program may make up a name for every span. */

/* One entry into a span that has yet to be left. */
struct visit {
    uint64_t id, streams, serial;
    const void *thread, *task;
};

typedef struct {
    PyObject_VAR_HEAD
    Source *begin, *end;
    struct visit *visits, first_visit;
    size_t visit_count, visit_room;
    PyObject *values[];
} Span;

static PyObject *spans;    /* pmutrace.agent.spans */
static PyObject *declared; /* From a name to a list of (begin, end), one for each set of fields. */
static PyObject *finished; /* An awaitable that has nothing to wait for. */
static uint64_t span_count;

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

static bool has_fields(const Source *begin, PyObject *names, const char *codes, Py_ssize_t count)
{
    if (begin->field_count != SPAN_FIELDS + count)
        return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *ours = PyTuple_GET_ITEM(begin->fields, SPAN_FIELDS + i), *theirs = PyTuple_GET_ITEM(names, i);

        if (begin->codes[SPAN_FIELDS + i] != codes[i] || (ours != theirs && PyUnicode_Compare(ours, theirs)))
            return false;
    }
    return true;
}

static PyObject *call_spans(const char *function, PyObject *args)
{
    PyObject *result = args ? PyObject_CallMethod(spans, function, "O", args) : NULL;

    Py_XDECREF(args);
    return result;
}

/* Late in shutdown, the Python that declares spans has been cleared. Binding fails then too, and counts a loss. */
static PyObject *declare_too_late(PyObject *name)
{
    PyErr_Clear();
    PyObject *type = (PyObject *)&Source_Type;
    PyObject *source = PyObject_CallFunction(type, "sOs(sss)s", "span", name, "", "", "", "", "sQi");
    return source ? Py_BuildValue("ON", source, source) : NULL;
}

static PyObject *declare(PyObject *name, PyObject *names, const char *codes, Py_ssize_t count)
{
    Thread *thread = thread_current();
    PyThreadState *state = PyThreadState_Get();

    if (!thread)
        return PyErr_NoMemory();
    hush_begin(thread);
    PyThreadState_EnterTracing(state);
    PyObject *fields = names ? Py_NewRef(names) : PyTuple_New(0);
    PyObject *pair = call_spans("declare", Py_BuildValue("ONs#", name, fields, codes, count));
    PyThreadState_LeaveTracing(state);
    if (!pair && !Py_IsInitialized()) {
        hush_end(thread);
        return declare_too_late(name);
    }
    if (PyDict_GET_SIZE(declared) >= MAX_NAMES)
        PyDict_Clear(declared);
    if (pair) {
        PyObject *empty = PyList_New(0), *key = ((Source *)PyTuple_GET_ITEM(pair, 0))->selector;
        PyObject *pairs = empty ? PyDict_SetDefault(declared, key, empty) : NULL;
        if (!pairs || PyList_Append(pairs, pair) < 0)
            Py_CLEAR(pair);
        Py_XDECREF(empty);
    }
    hush_end(thread);
    return pair;
}

static PyObject *find_sources(PyObject *name, PyObject *names, PyObject *const *values, Py_ssize_t count)
{
    char codes[MAX_FIELDS];
    PyObject *pairs = PyUnicode_Check(name) ? PyDict_GetItem(declared, name) : NULL;

    count = Py_MIN(count, MAX_FIELDS);
    for (Py_ssize_t i = 0; i < count; i++)
        codes[i] = code_of(values[i]);
    for (Py_ssize_t i = 0; pairs && i < PyList_GET_SIZE(pairs); i++) {
        PyObject *pair = PyList_GET_ITEM(pairs, i);

        if (has_fields((Source *)PyTuple_GET_ITEM(pair, 0), names, codes, names ? PyTuple_GET_SIZE(names) : 0))
            return Py_NewRef(pair);
    }
    return declare(name, names, codes, count);
}

static PyObject *span_make(PyObject *type, PyObject *const *args, size_t positional, PyObject *names)
{
    Py_ssize_t count = names ? PyTuple_GET_SIZE(names) : 0;

    if (PyVectorcall_NARGS(positional) != 1)
        return call_spans("refuse_arguments", PyTuple_New(0));
    PyObject *pair = find_sources(args[0], names, args + 1, count);
    Span *span = pair ? PyObject_GC_NewVar(Span, (PyTypeObject *)type, count) : NULL;
    if (span) {
        span->begin = (Source *)Py_NewRef(PyTuple_GET_ITEM(pair, 0));
        span->end = (Source *)Py_NewRef(PyTuple_GET_ITEM(pair, 1));
        span->visits = &span->first_visit;
        span->visit_count = 0;
        span->visit_room = 1;
        for (Py_ssize_t i = 0; i < count; i++)
            span->values[i] = Py_NewRef(args[1 + i]);
        if (count)
            PyObject_GC_Track(span);
    }
    Py_XDECREF(pair);
    return (PyObject *)span;
}

static PyObject *span_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return PyVectorcall_Call((PyObject *)type, args, keywords);
}

static int span_traverse(Span *span, visitproc visit, void *arg)
{
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_VISIT(span->values[i]);
    return 0;
}

static void span_dealloc(Span *span)
{
    PyObject_GC_UnTrack(span);
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_DECREF(span->values[i]);
    Py_DECREF(span->begin);
    Py_DECREF(span->end);
    if (span->visits != &span->first_visit)
        free(span->visits);
    PyObject_GC_Del(span);
}

static bool remember(Span *span, struct visit visit)
{
    if (span->visit_count == span->visit_room) {
        struct visit *visits = malloc(2 * span->visit_room * sizeof visit);

        if (!visits)
            return false;
        memcpy(visits, span->visits, span->visit_room * sizeof visit);
        if (span->visits != &span->first_visit)
            free(span->visits);
        span->visits = visits;
        span->visit_room *= 2;
    }
    span->visits[span->visit_count++] = visit;
    return true;
}

/* One span object may be open in several threads and tasks. An abandoned task's is left from elsewhere. */
static struct visit recall(Span *span, Thread *thread)
{
    size_t last = --span->visit_count, index = last;

    if (last) {
        const void *task = task_current(thread);

        for (size_t i = last + 1; i--;) {
            if (span->visits[i].thread == thread && span->visits[i].task == task) {
                index = i;
                break;
            }
        }
    }
    struct visit visit = span->visits[index];
    memmove(&span->visits[index], &span->visits[index + 1], (last - index) * sizeof visit);
    return visit;
}

static uint64_t emit(const Span *span, Source *source, Thread *thread, uint64_t id, uint64_t wanted)
{
    struct value values[SPAN_FIELDS + MAX_FIELDS];
    Py_ssize_t done = 0;
    uint64_t taken = 0;

    if (!source_is_enabled(source, thread))
        return 0;
    if (value_convert(&values[0], CODE_STRING, source->selector)) {
        values[1] = value_number(CODE_U64, id);
        values[2] = value_number(CODE_S32, thread->tid);
        for (done = SPAN_FIELDS; done < source->field_count; done++)
            if (!value_convert(&values[done], source->codes[done], span->values[done - SPAN_FIELDS]))
                break;
    }
    if (done == source->field_count)
        taken = source_emit(source, thread, values, wanted);
    else
        source_refuse(source, thread);
    values_release(values, done);
    return taken;
}

static PyObject *span_enter(Span *span, PyObject *Py_UNUSED(unused))
{
    bool recording = is_recording();
    Thread *thread = recording || span->visit_count ? thread_current() : NULL;

    if (!thread)
        Py_RETURN_NONE;
    /* A pid has 22 bits. With it, ids stay unique where several processes' streams are merged. */
    uint64_t id = (uint64_t)process_id << 40 | ++span_count;
    struct visit visit = {.id = id, .thread = thread, .task = task_current(thread)};
    if (recording && thread->busy)
        streams_lose();
    else if (recording)
        visit.streams = emit(span, span->begin, thread, visit.id, ALL_STREAMS);
    visit.serial = last_serial;
    if (!remember(span, visit))
        streams_lose();
    Py_RETURN_NONE;
}

/* An end goes only where its beginning went: not to a run that was joined since, nor from a forked child. */
static PyObject *span_exit(Span *span, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    Thread *thread = span->visit_count ? thread_current() : NULL;

    if (!thread)
        Py_RETURN_NONE;
    struct visit visit = recall(span, thread);
    if (!visit.streams || !is_recording())
        Py_RETURN_NONE;
    for (int slot = 0; visit.serial != last_serial && slot < stream_slots; slot++)
        if (streams[slot] && streams[slot]->serial > visit.serial)
            visit.streams &= ~(1ull << slot);
    if (thread->busy)
        streams_lose();
    else if (visit.streams)
        emit(span, span->end, thread, visit.id, visit.streams);
    Py_RETURN_NONE;
}

static PyObject *span_async_enter(Span *span, PyObject *unused)
{
    Py_DECREF(span_enter(span, unused));
    return Py_NewRef(finished);
}

static PyObject *span_async_exit(Span *span, PyObject *const *args, Py_ssize_t count)
{
    Py_DECREF(span_exit(span, args, count));
    return Py_NewRef(finished);
}

static PyObject *span_fields(const Span *span)
{
    PyObject *fields = PyDict_New();

    for (Py_ssize_t i = 0; fields && i < span->begin->field_count - SPAN_FIELDS; i++)
        if (PyDict_SetItem(fields, PyTuple_GET_ITEM(span->begin->fields, SPAN_FIELDS + i), span->values[i]) < 0)
            Py_CLEAR(fields);
    return fields;
}

static PyObject *span_decorate(Span *span, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *function;

    if (!PyArg_ParseTuple(args, "O:span", &function))
        return NULL;
    return call_spans("decorate", Py_BuildValue("OON", function, span->begin->selector, span_fields(span)));
}

static PyObject *nothing_next(PyObject *Py_UNUSED(self))
{
    return NULL;
}

static PyTypeObject Finished_Type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.writer.Finished",
    .tp_basicsize = sizeof(PyObject),
    .tp_as_async = &(PyAsyncMethods){.am_await = PyObject_SelfIter},
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = nothing_next,
};

PyTypeObject Span_Type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace.span",
    .tp_doc = "span(name, /, **fields)\n--\n\n"
              "Mark a stretch of the program, with `with`, `async with` or as a decorator.\n\n"
              "Each field is stored as an int, float, bool, bytes or str, according to its value.",
    .tp_basicsize = offsetof(Span, values),
    .tp_itemsize = sizeof(PyObject *),
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_new = span_new,
    .tp_vectorcall = span_make,
    .tp_traverse = (traverseproc)span_traverse,
    .tp_dealloc = (destructor)span_dealloc,
    .tp_call = (ternaryfunc)span_decorate,
    .tp_methods = (PyMethodDef[]){
        {"__enter__", (PyCFunction)span_enter, METH_NOARGS, NULL},
        {"__exit__", _PyCFunction_CAST(span_exit), METH_FASTCALL, NULL},
        {"__aenter__", (PyCFunction)span_async_enter, METH_NOARGS, NULL},
        {"__aexit__", _PyCFunction_CAST(span_async_exit), METH_FASTCALL, NULL},
        {0},
    },
};

int spans_init(void)
{
    if (PyType_Ready(&Finished_Type) < 0 || !(finished = PyObject_New(PyObject, &Finished_Type)))
        return -1;
    return (declared = PyDict_New()) ? 0 : -1;
}

PyObject *spans_attach(PyObject *Py_UNUSED(module), PyObject *object)
{
    Py_XSETREF(spans, Py_NewRef(object));
    Py_RETURN_NONE;
}
