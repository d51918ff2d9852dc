/* The Cursor type, which merges streams in time order. */
#include "cursor.h"

/* A larger window needs fewer system calls, but it should still fit in the processor's cache. With many streams, the
 * windows shrink to fit the budget. */
#define MOST_WINDOW ((size_t)256 << 10)
#define WINDOW_BUDGET ((size_t)32 << 20)

static inline bool precedes(HeapItem a, HeapItem b)
{
    return a.time < b.time || (a.time == b.time && a.stream < b.stream);
}

static inline void sift_down(HeapItem *heap, size_t size, size_t at, HeapItem head)
{
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], head))
            break;
        heap[at] = heap[child];
    }
    heap[at] = head;
}

static void start(Merger *self)
{
    self->is_started = true;
    for (Stream *stream = self->streams; stream < self->streams + self->stream_count; stream++)
        if (stream_advance_slowly(stream))
            self->heap[self->heap_size++] = (HeapItem){stream->time, stream};
    for (size_t i = self->heap_size / 2; i-- > 0;)
        sift_down(self->heap, self->heap_size, i, self->heap[i]);
}

static bool merger_next_into(Cursor *cursor, Event *event, Value *values)
{
    Merger *self = (Merger *)cursor;
    if (unlikely(!self->is_started))
        start(self);
    /* The last event's stream advances only now, because that event's text was in the stream's window. */
    for (Stream *stream = self->stream;;) {
        if (likely(stream)) {
            HeapItem head = stream_advance(stream) ? (HeapItem){stream->time, stream} : self->heap[--self->heap_size];
            sift_down(self->heap, self->heap_size, 0, head);
        }
        if (unlikely(self->heap_size == 0 || self->heap->time > self->end)) {
            self->stream = NULL;
            return false;
        }
        stream = self->heap->stream;
        const EventClass *class = stream->event;
        const char *starts[MAX_SEGMENTS];
        bool is_located = class->flat && flat_locate(class->flat, &stream->in, starts);
        if (unlikely(!is_located) && !stream_decode(stream, values))
            continue;
        stream->gaps += stream->is_lossy;
        uint32_t class_index = stream->first_class + class->index;
        if (!self->wanted[class_index] || stream->time < self->begin)
            continue;
        self->stream = stream;
        self->class = class;
        *event = (Event){stream->time, class_index, stream->index, stream->gaps, values};
        if (likely(is_located))
            flat_values(class->flat, starts, values);
        for (uint32_t i = 0, count = class->packet_end; i < count; i++)
            values[i] = stream->packet_values[i];
        return true;
    }
}

const Event *merger_next(Cursor *cursor)
{
    Merger *self = (Merger *)cursor;
    return merger_next_into(cursor, &self->event, self->values) ? &self->event : NULL;
}

static bool wants_any(const Merger *self, const Stream *stream)
{
    return memchr(self->wanted + stream->first_class, true, stream->decoder->class_count);
}

static int add_streams(Merger *self)
{
    size_t count = PyTuple_GET_SIZE(self->sources), file_count = 0;
    Decoder *decoder;
    unsigned index, first_class;
    PyObject *files;
    for (size_t i = 0; i < count; i++) {
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(self->sources, i), "IO!IO!", &index,
                              sibling_type(self, DECODER_TYPE), &decoder, &first_class, &PyTuple_Type, &files))
            return -1;
        if ((size_t)first_class + decoder->class_count > self->class_count)
            return PyErr_SetString(PyExc_ValueError, "`wanted` must cover every class"), -1;
        file_count += PyTuple_GET_SIZE(files);
        self->base.most_values = Py_MAX(self->base.most_values, decoder->most_fields);
    }
    self->streams = calloc(count + 1, sizeof(Stream));
    self->heap = calloc(count + 1, sizeof(HeapItem));
    self->files = calloc(file_count + 1, sizeof(char *));
    self->values = calloc(self->base.most_values + 1, sizeof(Value));
    if (!self->streams || !self->heap || !self->files || !self->values)
        return PyErr_NoMemory(), -1;

    size_t window = Py_MAX(LEAST_WINDOW, Py_MIN(MOST_WINDOW, WINDOW_BUDGET / (count + 1)));
    for (const char **paths = self->files; self->stream_count < count; paths += PyTuple_GET_SIZE(files)) {
        PyObject *source = PyTuple_GET_ITEM(self->sources, self->stream_count);
        PyArg_ParseTuple(source, "IOIO", &index, &decoder, &first_class, &files);
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(files); i++)
            if (!(paths[i] = PyBytes_AsString(PyTuple_GET_ITEM(files, i))))
                return -1;
        Stream *stream = &self->streams[self->stream_count];
        if (stream_init(stream, decoder, paths, PyTuple_GET_SIZE(files), window, &self->journal) < 0)
            return PyErr_NoMemory(), -1;
        self->stream_count++;
        stream->index = index;
        stream->first_class = first_class;
        stream->skip_before = self->begin;
        /* If the metadata declares no class, every event is damage. Then the events are read, so that it is
         * reported. */
        if ((stream->skips_events = decoder->class_count && !wants_any(self, stream)))
            stream->window_step = LEAST_WINDOW;
    }
    return 0;
}

static PyObject *cursor_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    PyObject *sources, *wanted;
    long long begin, end;
    if (!PyArg_ParseTuple(args, "OSLL", &sources, &wanted, &begin, &end))
        return NULL;
    Merger *self = (Merger *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->base.next = merger_next;
    self->base.next_into = merger_next_into;
    self->event_type = sibling_type(self, EVENT_TYPE);
    self->begin = begin, self->end = end;
    self->printed_time = NO_TIME;
    self->wanted_object = Py_NewRef(wanted);
    self->wanted = PyBytes_AS_STRING(wanted);
    self->class_count = PyBytes_GET_SIZE(wanted);
    if (!(self->sources = PySequence_Tuple(sources)) || add_streams(self) < 0)
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void cursor_dealloc(Merger *self)
{
    for (size_t i = 0; i < self->stream_count; i++)
        stream_free(&self->streams[i]);
    journal_free(&self->journal);
    stacks_clear(&self->stacks);
    free(self->streams), free(self->heap), free(self->files), free(self->values);
    Py_XDECREF(self->sources);
    Py_XDECREF(self->wanted_object);
    free_object(self);
}

static PyObject *cursor_next(Merger *self)
{
    if (!cursor_claim(&self->base))
        return NULL;
    PyObject *event = merger_next(&self->base) ? event_from(self) : NULL;
    cursor_release(&self->base);
    return event;
}

static PyObject *time_or_none(int64_t time)
{
    return time == NO_TIME ? Py_NewRef(Py_None) : PyLong_FromLongLong(time);
}

/* Append an item, and release it. On failure it releases the list too, and returns NULL. */
static PyObject *appended(PyObject *list, PyObject *item)
{
    if (!item || PyList_Append(list, item) < 0)
        Py_CLEAR(list);
    Py_XDECREF(item);
    return list;
}

static PyObject *cursor_losses(Merger *self, PyObject *Py_UNUSED(none))
{
    if (!cursor_claim(&self->base))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < self->journal.loss_count; i++) {
        Loss loss = self->journal.losses[i];
        list = appended(list, Py_BuildValue("IIKKNN", loss.stream, loss.file, (unsigned long long)loss.events,
                                            (unsigned long long)loss.packets, time_or_none(loss.begin),
                                            time_or_none(loss.end)));
    }
    cursor_release(&self->base);
    return list;
}

static PyObject *cursor_damage(Merger *self, PyObject *Py_UNUSED(none))
{
    if (!cursor_claim(&self->base))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < self->journal.damage_count; i++) {
        Damage damage = self->journal.damage[i];
        list = appended(list,
                        Py_BuildValue("IIKN", damage.stream, damage.file, (unsigned long long)damage.offset,
                                      PyUnicode_DecodeUTF8(damage.cause, strlen(damage.cause), "replace")));
    }
    cursor_release(&self->base);
    return list;
}

static PyObject *cursor_finished(Merger *self, PyObject *Py_UNUSED(none))
{
    if (!cursor_claim(&self->base))
        return NULL;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < self->stream_count; i++)
        if (self->streams[i].file == self->streams[i].file_count)
            list = appended(list, PyLong_FromUnsignedLong(self->streams[i].index));
    cursor_release(&self->base);
    return list;
}

static PyObject *cursor_bytes_read(Merger *self, void *Py_UNUSED(closure))
{
    /* This does not claim the cursor, so that one thread can show the progress while another reads. */
    return PyLong_FromUnsignedLongLong(__atomic_load_n(&self->journal.bytes_read, __ATOMIC_RELAXED));
}

static PyObject *cursor_get_printed_time(Merger *self, void *Py_UNUSED(closure))
{
    return time_or_none(self->printed_time);
}

static int cursor_set_printed_time(Merger *self, PyObject *value, void *Py_UNUSED(closure))
{
    int64_t time = !value || value == Py_None ? NO_TIME : PyLong_AsLongLong(value);
    if (PyErr_Occurred() || !cursor_claim(&self->base))
        return -1;
    self->printed_time = time;
    cursor_release(&self->base);
    return 0;
}

static PyObject *cursor_name_stacks(Merger *self, PyObject *source)
{
    if (!cursor_claim(&self->base))
        return NULL;
    bool is_set = stacks_set(&self->stacks, source);
    cursor_release(&self->base);
    return is_set ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"name_stacks", (PyCFunction)cursor_name_stacks, METH_O, NULL},
    {"losses", (PyCFunction)cursor_losses, METH_NOARGS, NULL},
    {"finished", (PyCFunction)cursor_finished, METH_NOARGS, NULL},
    {"damage", (PyCFunction)cursor_damage, METH_NOARGS, NULL},
    {"text", (PyCFunction)print_text, METH_VARARGS, NULL},
    {"json", (PyCFunction)print_json, METH_NOARGS, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"bytes_read", (getter)cursor_bytes_read, NULL, NULL, NULL},
    {"printed_time", (getter)cursor_get_printed_time, (setter)cursor_set_printed_time, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, cursor_new},
    {Py_tp_dealloc, cursor_dealloc},
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, cursor_next},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0},
};

PyType_Spec cursor_spec = {
    .name = CURSOR_TYPE_NAME,
    .basicsize = sizeof(Merger),
    .flags = TYPE_FLAGS,
    .slots = slots,
};
