/* The Cursor type, which merges streams in time order. */
#pragma once
#include "stacks.h"
#include "stream.h"

/* A stream, with the time of its next event. */
typedef struct {
    int64_t time;
    Stream *stream;
} HeapItem;

/* The whole of a Cursor. Other modules see only `base`. */
typedef struct {
    Cursor base;
    Event event;
    /* The class and the stream of the last event. */
    const EventClass *class;
    Stream *stream;

    HeapItem *heap; /* the streams that have more events, with the earliest first */
    size_t heap_size;
    Stream *streams;
    size_t stream_count, class_count;
    const char **files;
    const char *wanted; /* a flag for each class */
    int64_t begin, end;
    Value *values;
    Journal journal;
    Stacks stacks;
    bool is_started;
    int64_t printed_time; /* the time of the last event that was printed as text */
    PyObject *sources, *wanted_object;
    PyTypeObject *event_type; /* borrowed */
} Merger;

#define MAX_RUN 128 /* A run is read once for each column, so it should fit in the first-level cache. */

/* Events of one flat class that follow each other. `starts` has `stride` segment starts for each of them. */
typedef struct {
    size_t count, stride;
    int64_t times[MAX_RUN];
    const char *starts[MAX_RUN * MAX_SEGMENTS];
} Run;

const Event *merger_next(Cursor *);

/* After an event of a flat class, take up to `most` more events of that class from the same packet. The run ends
 * before any other wanted event. It may be empty. */
void merger_run(Merger *, Run *, size_t most);

/* The last event as a Python object. */
PyObject *event_from(const Merger *);

PyObject *print_text(Merger *, PyObject *args);
PyObject *print_json(Merger *, PyObject *);
