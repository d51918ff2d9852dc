/* Append an event to each stream that takes it. */
#include "append.h"

static inline size_t values_size(const struct value *values, Py_ssize_t count)
{
    size_t size = 0;

    for (const struct value *value = values; value < values + count; value++) {
        char code = value->code;

        if (likely(code == CODE_S64 || code == CODE_COUNTER || code == CODE_U64 || code == CODE_DOUBLE))
            size += 8;
        else if (code == CODE_S32 || code == CODE_U32)
            size += 4;
        else if (code == CODE_STRING)
            size += value->length + 1;
        else
            size += code == CODE_BOOL ? 1 : code == CODE_BYTES ? 4 + value->length : PROCNAME_SIZE;
    }
    return size;
}

static inline char *values_put(char *cursor, const struct value *values, Py_ssize_t count, const struct lane *lane)
{
    for (const struct value *value = values; value < values + count; value++) {
        char code = value->code;

        if (code == CODE_S64 || code == CODE_U64 || code == CODE_DOUBLE)
            cursor = put(cursor, &value->integer, 8);
        else if (code == CODE_COUNTER)
            cursor = put(cursor, &(uint64_t){lane_count(lane, value->integer)}, 8);
        else if (code == CODE_S32 || code == CODE_U32)
            cursor = put(cursor, &value->integer, 4);
        else if (code == CODE_STRING)
            cursor = put(cursor, value->text, value->length + 1);
        else if (code == CODE_BOOL)
            cursor = put(cursor, &value->integer, 1);
        else if (code == CODE_BYTES)
            cursor = put(put(cursor, &value->length, 4), value->text, value->length);
        else
            cursor = put(cursor, value->text, PROCNAME_SIZE);
    }
    return cursor;
}

static __attribute__((noinline)) bool make_room(Stream *stream, Thread *thread, size_t size)
{
    hush_begin(thread);
    bool made = stream_make_room(stream, size);
    if (!made)
        stream_lose(stream);
    hush_end(thread);
    return made;
}

static inline void append(
    const Binding *binding, Thread *thread, const struct value *contexts, const struct value *fields, Py_ssize_t count)
{
    Stream *stream = binding->stream;
    size_t size = sizeof(struct event_header) + values_size(contexts, binding->context_count)
        + values_size(fields, count);

    if (!append_begin(stream))
        return;
    if (size > (size_t)(stream->limit - stream->cursor) && !make_room(stream, thread, size)) {
        append_cancel(stream);
        return;
    }
    struct event_header header = {binding->id, clock_now()};
    struct lane *lane = thread->lanes[stream->slot];
    if (binding->has_counters)
        lane_read(lane, stream->counter_count, header.timestamp);
    char *cursor = values_put(put(stream->cursor, &header, sizeof header), contexts, binding->context_count, lane);
    append_commit(stream, values_put(cursor, fields, count, lane), header.timestamp);
}

/* The thread has a lane, unless the stream is closed. A provider's code may close it even now. */
static inline void write_event(
    const Binding *binding, Thread *thread, const struct value *fields, Py_ssize_t count)
{
    struct value contexts[MAX_CONTEXTS];

    for (int i = 0; i < binding->context_count; i++) {
        const struct context *context = &binding->contexts[i];

        if (context->kind == CONTEXT_COUNTER)
            contexts[i] = value_number(CODE_COUNTER, context->slot);
        else if (context->kind == CONTEXT_VTID)
            contexts[i] = value_number(CODE_S32, thread->tid);
        else
            context_get(context, thread, &contexts[i], false);
    }
    if (unlikely(binding->id < 0)) {
        stream_lose(binding->stream);
        board.rebind = true;
    } else if (likely(!binding->stream->closed)) {
        append(binding, thread, contexts, fields, count);
    }
    values_release(contexts, binding->context_count);
}

/* This runs no Python code, since it may be called in the middle of a change to asyncio's own dict. */
static __attribute__((noinline)) void write_task_switch(Stream *stream, Thread *thread, PyObject *task)
{
    struct value fields[] = {value_number(CODE_U64, (uintptr_t)task), {}, value_number(CODE_S32, thread->tid)};
    bool providing = thread->providing;

    if (!stream->task_switch)
        return;
    stream->follows_tasks = thread->providing = true;
    thread->lanes[stream->slot]->task = task;
    task_name(task, &fields[1]);
    write_event(stream->task_switch, thread, fields, Py_ARRAY_LENGTH(fields));
    values_release(&fields[1], 1);
    thread->providing = providing;
}

/* A stream follows tasks from its first span or call in one. */
void announce_task(Thread *thread, PyObject *task)
{
    PyObject *type, *exception, *traceback;

    for (int slot = 0; slot < stream_slots; slot++) {
        Stream *stream = streams[slot];
        struct lane *lane = thread->lanes[slot];

        if (lane && lane->task != task && stream->follows_tasks && !stream->closed) {
            PyErr_Fetch(&type, &exception, &traceback);
            write_task_switch(stream, thread, task);
            PyErr_Restore(type, exception, traceback);
        }
    }
}

/* Returns the streams, of those `wanted`, whose filters took the event. */
uint64_t source_emit(Source *source, Thread *thread, const struct value *fields, uint64_t wanted)
{
    PyObject *bindings = Py_NewRef(source->bindings);
    uint64_t taken = 0;

    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(bindings); i++) {
        const Binding *binding = (Binding *)PyTuple_GET_ITEM(bindings, i);
        Stream *stream = binding->stream;

        if (!(wanted >> stream->slot & 1) || unlikely(stream->closed))
            continue;
        if (unlikely(!thread->lanes[stream->slot]) && !lane_open(thread, stream)) {
            stream_lose(stream);
            continue;
        }
        if (unlikely(binding->filter) && !filter_accepts(binding->filter, thread, stream, fields))
            continue;
        if (source->in_task) {
            PyObject *task = task_current(thread);
            if (!stream->closed && unlikely(thread->lanes[stream->slot]->task != task))
                write_task_switch(stream, thread, task);
        }
        write_event(binding, thread, fields, source->field_count);
        taken |= 1ull << stream->slot;
    }
    Py_DECREF(bindings);
    return taken;
}

/* Count an event as lost, because its values raised the exception that is set. */
void source_refuse(Source *source, Thread *thread)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(source->bindings); i++)
        stream_lose(((Binding *)PyTuple_GET_ITEM(source->bindings, i))->stream);
    runtime_complain(thread, "report_values", source->selector);
}

bool source_bind(Source *source, Thread *thread)
{
    struct excursion excursion;

    /* Binding takes a while, in which a run can stop. */
    while (is_recording() && source->epoch != board.epoch) {
        if (!runtime_enter(thread, &excursion, true)) {
            streams_lose();
            return false;
        }
        uint64_t epoch = board.epoch;
        PyObject *bindings = source->epoch == epoch
            ? Py_NewRef(source->bindings)
            : runtime_checked(thread, PyObject_CallMethod(runtime, "bind", "O", source));
        if (bindings) {
            const Binding *only = PyTuple_GET_SIZE(bindings) == 1 ? (Binding *)PyTuple_GET_ITEM(bindings, 0) : NULL;
            source->quick = only && only->head_size && !only->filter && only->id >= 0 ? only : NULL;
            Py_SETREF(source->bindings, bindings);
            source->epoch = epoch;
        }
        runtime_leave(thread, &excursion);
        if (!bindings) {
            streams_lose();
            return false;
        }
    }
    return board.recording;
}

static size_t head_size(const Binding *binding)
{
    static const size_t sizes[QUICK_CONTEXTS] = {
        [CONTEXT_COUNTER] = 8, [CONTEXT_VTID] = 4, [CONTEXT_VPID] = 4, [CONTEXT_PROCNAME] = PROCNAME_SIZE};
    size_t size = sizeof(struct event_header);

    for (int i = 0; i < binding->context_count; i++) {
        if (binding->contexts[i].kind >= QUICK_CONTEXTS)
            return 0;
        size += sizes[binding->contexts[i].kind];
    }
    return size;
}

static void binding_dealloc(Binding *binding)
{
    filter_free(binding->filter);
    free(binding->contexts);
    Py_XDECREF(binding->description);
    Py_TYPE(binding)->tp_free(binding);
}

static PyObject *binding_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *contexts, *filter;
    Binding *binding = (Binding *)type->tp_alloc(type, 0);

    if (!binding)
        return NULL;
    binding->description = Py_NewRef(args);
    if (!PyArg_ParseTuple(
            args, "O!iO!O", &Stream_Type, &binding->stream, &binding->id, &PyTuple_Type, &contexts, &filter))
        goto fail;
    if (PyTuple_GET_SIZE(contexts) > MAX_CONTEXTS) {
        PyErr_Format(PyExc_OverflowError, "more than %d contexts", MAX_CONTEXTS);
        goto fail;
    }
    binding->context_count = PyTuple_GET_SIZE(contexts);
    if (!(binding->contexts = calloc(binding->context_count + 1, sizeof(struct context)))) {
        PyErr_NoMemory();
        goto fail;
    }
    for (int i = 0; i < binding->context_count; i++) {
        if (!context_parse(&binding->contexts[i], PyTuple_GET_ITEM(contexts, i)))
            goto fail;
        binding->has_counters |= binding->contexts[i].kind == CONTEXT_COUNTER;
    }
    binding->head_size = head_size(binding);
    if (filter == Py_None || (binding->filter = filter_compile(filter)))
        return (PyObject *)binding;
fail:
    Py_DECREF(binding);
    return NULL;
}

PyTypeObject Binding_Type = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.writer.Binding",
    .tp_basicsize = sizeof(Binding),
    .tp_new = binding_new,
    .tp_dealloc = (destructor)binding_dealloc,
};
