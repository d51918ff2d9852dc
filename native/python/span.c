/* A named stretch of a program: a context manager, an asynchronous one, or a decorator. */
#include "span.h"

#include "exceptions.h"
#include "span_awaitable.h"
#include "span_sources.h"
#include "tasks.h"
#include "values.h"

#define IDS_PER_BLOCK 1024
#define UNKNOWN_TASK ((const void *)1)

/* One entry into a span that has yet to be left. */
struct visit {
    uint64_t id, channels, epoch;
    const void *thread, *task;
    PyObject *end; /* NULL, or a Span that stands for the end with the fields that were set. */
};

typedef struct {
    PyObject_VAR_HEAD
    Source *source;
    struct visit *visits, first_visit;
    size_t visit_count, visit_room;
    PyObject *values[];
} Span;

static always_inline PyObject *make(PyObject *type, PyObject *name, PyObject *names, PyObject *const *values,
    bool is_end)
{
    struct agent *agent = *(struct agent **)PyType_GetModuleState((PyTypeObject *)type);
    Py_ssize_t count = names ? PyTuple_GET_SIZE(names) : 0;
    Source *source = span_source(agent, name, names, values, is_end);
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
        span->values[i] = Py_NewRef(values[i]);
    if (count)
        PyObject_GC_Track(span);
    return (PyObject *)span;
}

static PyObject *span_make(PyObject *type, PyObject *const *args, size_t positional, PyObject *names)
{
    if (PyVectorcall_NARGS(positional) != 1)
        return raise_error("a span takes its name, then fields by keyword: span('parse', size=512)");
    return make(type, args[0], names, args + 1, false);
}

static PyObject *fields_of(Span *span)
{
    PyObject *fields = PyDict_New();

    for (Py_ssize_t i = 0; fields && i < Py_SIZE(span); i++)
        if (PyDict_SetItem(fields, PyTuple_GET_ITEM(span->source->fields, i), span->values[i]) < 0)
            Py_CLEAR(fields);
    return fields;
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
    for (size_t i = 0; i < span->visit_count; i++)
        Py_VISIT(span->visits[i].end);
    return 0;
}

static void span_dealloc(Span *span)
{
    PyTypeObject *type = Py_TYPE(span);

    PyObject_GC_UnTrack(span);
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_DECREF(span->values[i]);
    for (size_t i = 0; i < span->visit_count; i++)
        Py_XDECREF(span->visits[i].end);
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

static inline size_t own_visit(const Span *span)
{
    if (span->visit_count == 1)
        return 0;
    return find_visit(span, own_thread ? task_current(span->source->agent, own_thread) : UNKNOWN_TASK);
}

static struct visit recall(Span *span)
{
    if (!span->visit_count)
        return (struct visit){0};
    size_t index = own_visit(span);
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
    return Py_NewRef(span);
}

/* An end goes only where its beginning went: not to a run that was joined since, nor from a forked child. */
static PyObject *span_exit(Span *span, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    struct agent *agent = span->source->agent;
    struct visit visit;
    int outcome = 0;

    Py_BEGIN_CRITICAL_SECTION(span);
    visit = recall(span);
    Py_END_CRITICAL_SECTION();
    if (visit.channels) {
        Span *end = visit.end ? (Span *)visit.end : span;
        struct source *source = visit.end ? &end->source->source : &span->source->span_end;
        struct thread *thread = tracer_thread();
        bool is_written = thread && write_quickly(end, source, thread, task_current(agent, thread), &visit);

        if (!is_written && is_enabled(agent, source))
            outcome = write_slowly(end, source, thread, &visit);
    }
    Py_XDECREF(visit.end);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
}

/* The end with the earlier end's fields, if there is one, and these. */
static PyObject *make_end(Span *span, Span *earlier, PyObject *names, PyObject *const *values)
{
    if (!earlier)
        return make((PyObject *)Py_TYPE(span), span->source->name, names, values, true);
    PyObject *fields = fields_of(earlier), *end = NULL;
    for (Py_ssize_t i = 0; fields && i < PyTuple_GET_SIZE(names); i++)
        if (PyDict_SetItem(fields, PyTuple_GET_ITEM(names, i), values[i]) < 0)
            Py_CLEAR(fields);
    PyObject *all_names = fields ? PySequence_Tuple(fields) : NULL, *all = all_names ? PyDict_Values(fields) : NULL;
    if (all)
        end = make_end(span, NULL, all_names, PySequence_Fast_ITEMS(all));
    Py_XDECREF(all);
    Py_XDECREF(all_names);
    Py_XDECREF(fields);
    return end;
}

static PyObject *span_set(Span *span, PyObject *const *args, Py_ssize_t positional, PyObject *names)
{
    PyObject *end = NULL, *earlier = NULL;
    bool is_open;

    if (positional)
        return raise_error("set takes fields by keyword: span.set(status=200)");
    if (!names)
        Py_RETURN_NONE;
    Py_BEGIN_CRITICAL_SECTION(span);
    if (span->visit_count)
        earlier = Py_XNewRef(span->visits[own_visit(span)].end);
    Py_END_CRITICAL_SECTION();
    end = make_end(span, (Span *)earlier, names, args);
    Py_XDECREF(earlier);
    if (!end)
        return NULL;
    Py_BEGIN_CRITICAL_SECTION(span);
    if ((is_open = span->visit_count)) {
        struct visit *visit = &span->visits[own_visit(span)];

        earlier = visit->end;
        visit->end = end;
        if (!PyObject_GC_IsTracked((PyObject *)span))
            PyObject_GC_Track(span);
    }
    Py_END_CRITICAL_SECTION();
    Py_XDECREF(is_open ? earlier : end);
    if (!is_open && tracer_is_recording())
        tracer_note("fields of the span '%.200s' were dropped, as they were set while it was not open",
            span->source->name_text.text);
    Py_RETURN_NONE;
}

static PyObject *finish(Span *span, PyObject *result)
{
    return result ? finished_new(span->source->agent, result) : NULL;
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
    PyObject *function, *fields = PyArg_ParseTuple(args, "O:span", &function) ? fields_of(span) : NULL;

    return fields ? PyObject_CallFunction(span->source->agent->decorate, "OON", function, span->source->name, fields) : NULL;
}

static PyMethodDef methods[] = {
    {"__enter__", AS_METHOD(span_enter), METH_NOARGS, NULL},
    {"__exit__", AS_METHOD(span_exit), METH_FASTCALL, NULL},
    {"__aenter__", AS_METHOD(span_async_enter), METH_NOARGS, NULL},
    {"__aexit__", AS_METHOD(span_async_exit), METH_FASTCALL, NULL},
    {"set", AS_METHOD(span_set), METH_FASTCALL | METH_KEYWORDS,
        "set($self, /, **fields)\n--\n\nGive the open span more fields, which are written when it ends."},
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

int spans_init(struct agent *agent, PyObject *module)
{
    if (finished_init(agent) || !(agent->spans = PyDict_New())
        || !(agent->span_type = (PyTypeObject *)PyType_FromModuleAndSpec(module, &span_spec, NULL)))
        return -1;
    agent->span_type->tp_vectorcall = span_make;
    return 0;
}
