/* The type pmutrace.span, which is a context manager, an asynchronous context manager and a decorator. */
#include "span.h"

#include "exceptions.h"
#include "generators.h"
#include "span_awaitable.h"
#include "span_sources.h"
#include "tasks.h"
#include "values.h"

#define IDS_PER_BLOCK 1024
#define UNKNOWN_TASK ((const void *)1)

/* The state of one `with` block that is still open. A span object can have several at once. */
struct entry {
    uint64_t id, channels, epoch;
    const void *thread, *task;
    bool may_yield; /* The block is in a generator, and has a `yield` in it. */
    PyObject *end; /* NULL, or a second Span object that holds the fields for span:end. */
};

typedef struct {
    PyObject_VAR_HEAD
    Source *source;
    struct entry *entries, first_entry;
    size_t entry_count, entry_capacity;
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
    span->entries = &span->first_entry;
    span->entry_count = 0;
    span->entry_capacity = 1;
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
    for (size_t i = 0; i < span->entry_count; i++)
        Py_VISIT(span->entries[i].end);
    return 0;
}

static void span_dealloc(Span *span)
{
    PyTypeObject *type = Py_TYPE(span);

    PyObject_GC_UnTrack(span);
    for (Py_ssize_t i = 0; i < Py_SIZE(span); i++)
        Py_DECREF(span->values[i]);
    for (size_t i = 0; i < span->entry_count; i++)
        Py_XDECREF(span->entries[i].end);
    Py_DECREF(span->source);
    if (span->entries != &span->first_entry)
        free(span->entries);
    PyObject_GC_Del(span);
    Py_DECREF(type);
}

static bool push_entry(Span *span, struct entry entry)
{
    if (span->entry_count == span->entry_capacity) {
        struct entry *entries = malloc(2 * span->entry_capacity * sizeof entry);

        if (!entries)
            return false;
        memcpy(entries, span->entries, span->entry_capacity * sizeof entry);
        if (span->entries != &span->first_entry)
            free(span->entries);
        span->entries = entries;
        span->entry_capacity *= 2;
    }
    span->entries[span->entry_count++] = entry;
    return true;
}

/* One span object may be open in several threads and tasks, so find the entry of the calling one. There may be none:
 * the block of an abandoned task is closed by whichever thread collects it. */
static size_t find_entry(const Span *span, const void *task)
{
    const void *thread = PyThreadState_Get();
    size_t best = span->entry_count - 1;
    bool is_likely = false;

    for (size_t i = span->entry_count; i--;) {
        const struct entry *entry = &span->entries[i];

        if (entry->thread == thread && entry->task == task)
            return i;
        if (!is_likely && entry->thread == thread && (entry->task == UNKNOWN_TASK || task == UNKNOWN_TASK)) {
            best = i;
            is_likely = true;
        }
    }
    return best;
}

static inline size_t own_entry(const Span *span)
{
    if (span->entry_count == 1)
        return 0;
    return find_entry(span, own_thread ? task_current(span->source->agent, own_thread) : UNKNOWN_TASK);
}

static struct entry pop_entry(Span *span)
{
    if (!span->entry_count)
        return (struct entry){0};
    size_t index = own_entry(span);
    struct entry entry = span->entries[index];
    if (--span->entry_count > index)
        memmove(&span->entries[index], &span->entries[index + 1], (span->entry_count - index) * sizeof entry);
    return entry;
}

/* A pid has 22 bits. It is part of the id, so that ids stay unique when the streams of several processes are merged. */
static uint64_t next_id(struct thread *thread)
{
    static uint64_t blocks;
    struct python_thread *own = python_thread(thread);

    if (own->last_span_id % IDS_PER_BLOCK == 0)
        own->last_span_id = fetch_add(blocks, 1) * IDS_PER_BLOCK;
    return (uint64_t)load_relaxed(tracer.pid) << 40 | ++own->last_span_id;
}

/* An end may use the quick path only in the epoch in which the span began. Only then is it sure to go to the same
 * channel. */
static always_inline bool write_quickly(Span *span, struct source *source, struct thread *thread, const void *task,
    struct entry *entry)
{
    const struct event_class *class = source->subject.class;
    const struct value *name = &span->source->name_text;
    struct quick_event event;
    char *cursor = quick_begin(&event, source, thread, (uintptr_t)task, name->length + 1 + 8 + 4);

    if (!cursor)
        return false;
    cursor = put(put(put_short(cursor, name->text, name->length + 1), &entry->id, 8), &thread->tid, 4);
    for (size_t i = SPAN_FIELDS; cursor && i < class->field_count; i++)
        cursor = put_unconverted(cursor, event.stream->limit, class->codes[i], span->values[i - SPAN_FIELDS]);
    if (!cursor || (entry->epoch && entry->epoch != tracer.epoch)) {
        quick_cancel(&event);
        return false;
    }
    entry->channels = 1ull << event.binding->slot;
    entry->epoch = tracer.epoch;
    quick_commit(&event, cursor);
    return true;
}

static never_inline int write_slowly(Span *span, struct source *source, struct thread *thread, struct entry *entry)
{
    struct value values[MAX_ALL_FIELDS];
    struct event event = {
        source, .wanted = entry->epoch ? entry->channels : ALL_CHANNELS, .newest_channel = entry->epoch};

    values[0] = span->source->name_text;
    values[1] = value_number(CODE_U64, entry->id);
    values[2] = value_number(CODE_S32, thread ? thread->tid : 0);
    int outcome = source_emit(span->source, &event, values, SPAN_FIELDS, span->values);
    entry->channels = event.taken;
    entry->epoch = event.epoch;
    return outcome;
}

static PyObject *span_enter(Span *span, PyObject *Py_UNUSED(unused))
{
    struct agent *agent = span->source->agent;
    struct source *source = &span->source->source;
    struct entry entry = {.thread = PyThreadState_Get(), .task = UNKNOWN_TASK};
    bool is_pushed;

    if (is_enabled(agent, source)) {
        struct thread *thread = tracer_thread();

        if (thread) {
            entry.id = next_id(thread);
            entry.task = task_current(agent, thread);
        }
        entry.may_yield = generator_yields_in_block();
        bool is_written = thread && write_quickly(span, source, thread, entry.task, &entry);
        if (!is_written && write_slowly(span, source, thread, &entry) < 0)
            return NULL;
    }
    Py_BEGIN_CRITICAL_SECTION(span);
    is_pushed = push_entry(span, entry);
    Py_END_CRITICAL_SECTION();
    if (!is_pushed && entry.channels)
        subject_count_loss(&span->source->span_end.subject, entry.channels);
    return Py_NewRef(span);
}

/* Make the object that holds the fields for span:end: those of `earlier`, which may be NULL, and then these. */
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

/* While a generator is suspended, its open spans also count what the consumer does. The field `span_yields` tells
 * reports to mark these counts as inexact. */
static void add_yield_mark(Span *span, struct entry *entry)
{
    PyObject *names = PyTuple_Pack(1, span->source->agent->names.span_yields), *yes = Py_True;
    PyObject *end = names ? make_end(span, (Span *)entry->end, names, &yes) : NULL;

    Py_XDECREF(names);
    if (end) {
        Py_XSETREF(entry->end, end);
        return;
    }
    PyErr_Clear();
    tracer_note("the span '%.200s' may include the work of its generator's consumer", span->source->name_text.text);
}

/* The end is written only to the channels that got the beginning. So it does not go to a run that was joined later, and
 * a forked child does not write it. */
static PyObject *span_exit(Span *span, PyObject *const *Py_UNUSED(args), Py_ssize_t Py_UNUSED(count))
{
    struct agent *agent = span->source->agent;
    struct entry entry;
    int outcome = 0;

    Py_BEGIN_CRITICAL_SECTION(span);
    entry = pop_entry(span);
    Py_END_CRITICAL_SECTION();
    if (entry.channels) {
        if (unlikely(entry.may_yield))
            add_yield_mark(span, &entry);
        Span *end = entry.end ? (Span *)entry.end : span;
        struct source *source = entry.end ? &end->source->source : &span->source->span_end;
        struct thread *thread = tracer_thread();
        bool is_written = thread && write_quickly(end, source, thread, task_current(agent, thread), &entry);

        if (!is_written && is_enabled(agent, source))
            outcome = write_slowly(end, source, thread, &entry);
    }
    Py_XDECREF(entry.end);
    return outcome < 0 ? NULL : Py_NewRef(Py_None);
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
    if (span->entry_count)
        earlier = Py_XNewRef(span->entries[own_entry(span)].end);
    Py_END_CRITICAL_SECTION();
    end = make_end(span, (Span *)earlier, names, args);
    Py_XDECREF(earlier);
    if (!end)
        return NULL;
    Py_BEGIN_CRITICAL_SECTION(span);
    if ((is_open = span->entry_count)) {
        struct entry *entry = &span->entries[own_entry(span)];

        earlier = entry->end;
        entry->end = end;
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

    if (!fields)
        return NULL;
    return PyObject_CallFunction(span->source->agent->decorate, "OON", function, span->source->name, fields);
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
