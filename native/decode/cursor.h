/* The Cursor type: streams merged in time order. */
#pragma once
#include "stacks.h"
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

    Head *heap;
    size_t heap_size;
    Stream *streams;
    size_t stream_count, class_count;
    const char **files;
    const char *wanted;
    int64_t begin, end;
    Value *values;
    Journal journal;
    Stacks stacks;
    bool is_started;
    int64_t printed_time; /* of the last event that was given as text */
    PyObject *sources, *wanted_object;
    PyTypeObject *event_type; /* borrowed */
} Merger;

#define MAX_RUN 256

/* Events of one flat class, each with its stretches' starts. */
typedef struct {
    size_t count, stride;
    int64_t times[MAX_RUN];
    const char *starts[MAX_RUN * MAX_STRETCHES];
} Run;

const Event *merger_next(Cursor *);

/* After an event of a flat class, pass the wanted events that follow it in its packet, while they are of that
 * class. There may be none. */
void merger_run(Merger *, Run *, size_t most);

/* The last event as a Python object. */
PyObject *event_from(const Merger *);

PyObject *print_text(Merger *, PyObject *args);
PyObject *print_json(Merger *, PyObject *);
