/* The Cursor type: streams merged in time order. */
#pragma once
#include "stream.h"

typedef struct {
    int64_t time;
    Stream *stream;
} Head;

typedef struct {
    Cursor base;
    Event event;
    /* What the last event was decoded with. */
    const EventClass *class;
    Stream *stream;
    bool is_located; /* Its fields are at `starts`, and not yet in `values`. */
    const char *starts[MAX_STRETCHES];

    Head *heap;
    size_t heap_size;
    Stream *streams;
    size_t stream_count, class_count;
    const char **files;
    const char *wanted;
    int64_t begin, end;
    Value *values;
    Journal journal;
    bool is_started, is_busy;
    int64_t printed_time; /* of the last event that was given as text */
    PyObject *sources, *wanted_object;
} Merger;

extern PyTypeObject CursorType, EventType, ColumnsType, BufferType;

void merger_start(Merger *);
const Event *merger_next(Cursor *);

/* Refuse a cursor that another thread is reading with the GIL released. */
int merger_check_idle(const Merger *);

/* The last event as a Python object. */
PyObject *event_from(const Merger *);

PyObject *print_text(Merger *, PyObject *args);
PyObject *print_json(Merger *, PyObject *);

static inline bool precedes(Head a, Head b)
{
    return a.time < b.time || (a.time == b.time && a.stream < b.stream);
}

static inline void sift_down(Head *heap, size_t size, size_t at, Head head)
{
    for (size_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && precedes(heap[child + 1], heap[child]);
        if (!precedes(heap[child], head))
            break;
        heap[at] = heap[child];
    }
    heap[at] = head;
}

/* Move to the next wanted event, and set `stream`, `class` and `event.class_index`. False at the end. */
static inline __attribute__((always_inline)) bool merger_step(Merger *self)
{
    if (unlikely(!self->is_started))
        merger_start(self);
    /* A stream moves on only now, because the last event's text lies in its window. */
    for (Stream *stream = self->stream;;) {
        if (likely(stream)) {
            Head head = stream_advance(stream) ? (Head){stream->time, stream} : self->heap[--self->heap_size];
            sift_down(self->heap, self->heap_size, 0, head);
        }
        if (unlikely(self->heap_size == 0 || self->heap->time > self->end)) {
            self->stream = NULL;
            return false;
        }
        stream = self->heap->stream;
        const EventClass *class = stream->event;
        uint32_t class_index = stream->first_class + class->index;
        if (!(self->is_located = stream_locate(stream, self->starts)) && !stream_decode(stream, self->values))
            continue;
        stream->gaps += stream->is_lossy;
        if (likely(self->wanted[class_index] && stream->time >= self->begin)) {
            self->stream = stream;
            self->class = class;
            self->event.class_index = class_index;
            return true;
        }
    }
}

/* Fill in the rest of `event`, and `values`. */
static inline void merger_finish_event(Merger *self)
{
    const Stream *stream = self->stream;
    for (uint32_t i = 0, count = self->class->packet_end; i < count; i++)
        self->values[i] = stream->shown[i];
    if (likely(self->is_located))
        flat_values(self->class->flat, self->starts, self->values);
    self->event = (Event){stream->time, self->event.class_index, stream->index, stream->gaps, self->values};
}
