/* A named stretch of a program: a context manager, an asynchronous one, or a decorator. */
#include "span.h"

#include "exceptions.h"
#include "span_sources.h"
#include "tasks.h"
#include "values.h"

#define IDS_PER_BLOCK 1024
#define UNKNOWN_TASK ((const void *)1)

/* One entry into a span that has yet to be left. */
struct visit {
    uint64_t id, channels, epoch;
    const void *thread, *task;
};

typedef struct {
    PyObject_VAR_HEAD
    Source *source;
    struct visit *visits, first_visit;
    size_t visit_count, visit_room;
    PyObject *values[];
} Span;

static PyObject *span_make(PyObject *type, PyObject *const *args, size_t positional, PyObject *names)
{
    struct agent *agent = *(struct agent **)PyType_GetModuleState((PyTypeObject *)type);
    Py_ssize_t count = names ? PyTuple_GET_SIZE(names) : 0;

    if (PyVectorcall_NARGS(positional) != 1)
        return raise_error("a span takes its name, then fields by keyword: span('parse', size=512)");
    Source *source = span_source(agent, args[0], names, args + 1);
    Span *span = source ? PyObject_GC_NewVar(Span, (PyTypeObject *)type, count) : NULL;
    if (!span) {
        Py_XDECREF(source);
        return NULL;
    }
    span->source = source;
    span->visits = &span->first_visit;
    span->visit_count = 0;
    span->visit_room = 1;
    for (Py_ssize_t i = 0; i < count; i++)
        span->values[i] = Py_NewRef(args[1 + i]);
    if (count)
        PyObject_GC_Track(span);
    return (PyObject *)span;
}

static PyObject *span_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    return PyVectorcall_Call((PyObject *)type, args, keywords);
}

static int span_traverse(Span *span, visitproc visit, void *arg)
{
    Py_VISIT(Py_TYPE(span));
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_VISIT(span->values[i]);
    return 0;
}

static void span_dealloc(Span *span)
{
    PyTypeObject *type = Py_TYPE(span);

    PyObject_GC_UnTrack(span);
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_DECREF(span->values[i]);
    Py_DECREF(span->source);
    if (span->visits != &span->first_visit)
        free(span->visits);
    PyObject_GC_Del(span);
    Py_DECREF(type);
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
static size_t find_visit(const Span *span, const void *task)
{
    const void *thread = PyThreadState_Get();
    size_t best = span->visit_count - 1;
    bool is_likely = false;

    for (size_t i = span->visit_count; i--;) {
        const struct visit *visit = &span->visits[i];

        if (visit->thread == thread && visit->task == task)
            return i;
        if (!is_likely && visit->thread == thread && (visit->task == UNKNOWN_TASK || task == UNKNOWN_TASK)) {
            best = i;
            is_likely = true;
        }
    }
    return best;
}

static struct visit recall(Span *span)
{
    if (!span->visit_count)
        return (struct visit){0};
    size_t index = 0;
    if (span->visit_count > 1)
        index = find_visit(span, own_thread ? task_current(span->source->agent, own_thread) : UNKNOWN_TASK);
    struct visit visit = span->visits[index];
    if (--span->visit_count > index)
        memmove(&span->visits[index], &span->visits[index + 1], (span->visit_count - index) * sizeof visit);
    return visit;
}

/* A pid has 22 bits. With it, ids stay unique where several processes' streams are merged. */
static uint64_t next_id(struct thread *thread)
{
    static uint64_t blocks;
    struct python_thread *own = python_thread(thread);

    if (own->last_span_id % IDS_PER_BLOCK == 0)
        own->last_span_id = fetch_add(blocks, 1) * IDS_PER_BLOCK;
    return (uint64_t)load_relaxed(tracer.pid) << 40 | ++own->last_span_id;
}

/* An end may go this way only in the epoch of its beginning, which went to the same one channel. */
static always_inline bool write_quickly(Span *span, struct source *source, struct thread *thread, const void *task, struct visit *visit)
{
    const struct event_class *class = source->subject.class;
    const struct value *name = &span->source->name_text;
    struct quick_event event;
    char *cursor = quick_begin(&event, source, thread, (uintptr_t)task, name->length + 1 + 8 + 4);

    if (!cursor)
        return false;
    cursor = put(put(put_short(cursor, name->text, name->length + 1), &visit->id, 8), &thread->tid, 4);
    for (size_t i = SPAN_FIELDS; cursor && i < class->field_count; i++)
        cursor = put_plain(cursor, event.stream->limit, class->codes[i], span->values[i - SPAN_FIELDS]);
    if (!cursor || (visit->epoch && visit->epoch != tracer.epoch)) {
        quick_cancel(&event);
        return false;
    }
    visit->channels = 1ull << event.binding->slot;
    visit->epoch = tracer.epoch;
    quick_commit(&event, cursor);
    return true;
}

static never_inline int write_slowly(Span *span, struct source *source, struct thread *thread, struct visit *visit)
{
    struct value values[MAX_ALL_FIELDS];
    struct event event = {source, .wanted = visit->epoch ? visit->channels : ALL_CHANNELS, .newest_channel = visit->epoch};

    values[0] = span->source->name_text;
    values[1] = value_number(CODE_U64, visit->id);
    values[2] = value_number(CODE_S32, thread ? thread->tid : 0);
    int outcome = source_emit(span->source, &event, values, SPAN_FIELDS, span->values);
    visit->channels = event.taken;
    visit->epoch = event.epoch;
    return outcome;
}

static PyObject *span_enter(Span *span, PyObject *Py_UNUSED(unused))
{
    struct agent *agent = span->source->agent;
    struct source *source = &span->source->source;
    struct visit visit = {.thread = PyThreadState_Get(), .task = UNKNOWN_TASK};
    bool is_remembered;

    if (is_enabled(agent, source)) {
        struct thread *thread = tracer_thread();

        if (thread) {
            visit.id = next_id(thread);
            visit.task = task_current(agent, thread);
        }
        if (!(thread && write_quickly(span, source, thread, visit.task, &visit)) && write_slowly(span, source, thread, &visit) < 0)
            return NULL;
    }
    Py_BEGIN_CRITICAL_SECTION(span);
    is_remembered = remember(span, visit);
    Py_END_CRITICAL_SECTION();
    if (!is_remembered && visit.channels)
        subject_count_loss(&span->source->span_end.subject, visit.channels);
    Py_RETURN_NONE;
}

/* An end goes only where its beginning went: not to a run that was joined since, nor from a forked child. */
static PyObject *span_exit(Span *span, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    struct agent *agent = span->source->agent;
    struct source *source = &span->source->span_end;
    struct visit visit;

    Py_BEGIN_CRITICAL_SECTION(span);
    visit = recall(span);
    Py_END_CRITICAL_SECTION();
    if (!visit.channels)
        Py_RETURN_NONE;
    struct thread *thread = tracer_thread();
    if (!(thread && write_quickly(span, source, thread, task_current(agent, thread), &visit)) && is_enabled(agent, source))
        write_slowly(span, source, thread, &visit);
    Py_RETURN_NONE;
}

static PyObject *finish(Span *span, PyObject *result)
{
    Py_XDECREF(result);
    return result ? Py_NewRef(span->source->agent->finished) : NULL;
}

static PyObject *span_async_enter(Span *span, PyObject *unused)
{
    return finish(span, span_enter(span, unused));
}

static PyObject *span_async_exit(Span *span, PyObject *const *args, Py_ssize_t count)
{
    return finish(span, span_exit(span, args, count));
}

static PyObject *span_decorate(Span *span, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *function, *fields;

    if (!PyArg_ParseTuple(args, "O:span", &function) || !(fields = PyDict_New()))
        return NULL;
    for (Py_ssize_t i = 0; fields && i < Py_SIZE(span); i++)
        if (PyDict_SetItem(fields, PyTuple_GET_ITEM(span->source->fields, i), span->values[i]) < 0)
            Py_CLEAR(fields);
    return fields ? PyObject_CallFunction(span->source->agent->decorate, "OON", function, span->source->name, fields) : NULL;
}

static PyMethodDef methods[] = {
    {"__enter__", AS_METHOD(span_enter), METH_NOARGS, NULL},
    {"__exit__", AS_METHOD(span_exit), METH_FASTCALL, NULL},
    {"__aenter__", AS_METHOD(span_async_enter), METH_NOARGS, NULL},
    {"__aexit__", AS_METHOD(span_async_exit), METH_FASTCALL, NULL},
    {0},
};

static PyType_Spec span_spec = {
    .name = "pmutrace.span",
    .basicsize = offsetof(Span, values),
    .itemsize = sizeof(PyObject *),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = (PyType_Slot[]){
        {Py_tp_doc, "span(name, /, **fields)\n--\n\n"
                    "Mark a stretch of the program, with `with`, `async with` or as a decorator.\n\n"
                    "Each field is stored as an int, float, bool, bytes or str, according to its value."},
        {Py_tp_new, span_new},
        {Py_tp_traverse, span_traverse},
        {Py_tp_dealloc, span_dealloc},
        {Py_tp_call, span_decorate},
        {Py_tp_methods, methods},
        {0},
    },
};

static PyObject *nothing_next(PyObject *Py_UNUSED(self))
{
    return NULL;
}

/* An awaitable that has nothing to wait for. */
static PyType_Spec finished_spec = {
    .name = "pmutrace._native.tracer.Finished",
    .basicsize = sizeof(PyObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = (PyType_Slot[]){{Py_am_await, PyObject_SelfIter}, {Py_tp_iter, PyObject_SelfIter}, {Py_tp_iternext, nothing_next}, {0}},
};

int spans_init(struct agent *agent, PyObject *module)
{
    PyTypeObject *finished_type = (PyTypeObject *)PyType_FromSpec(&finished_spec);

    if (!finished_type || !(agent->finished = PyType_GenericAlloc(finished_type, 0)) || !(agent->spans = PyDict_New())
        || !(agent->span_type = (PyTypeObject *)PyType_FromModuleAndSpec(module, &span_spec, NULL)))
        return -1;
    agent->span_type->tp_vectorcall = span_make;
    return 0;
}
