/* A source that the program has declared: a tracepoint, a span's name and fields, or a logger and a level. */
#pragma once
#include "emit.h"

typedef struct Source {
    PyObject_HEAD
    struct source source, span_end;
    struct agent *agent;
    PyObject *name, *fields;
    struct value name_text;
    uint64_t reported_epoch;  /* When the summary was last told that its values did not fit. */
    struct Source *same_name; /* A span with other fields. */
} Source;

int sources_init(struct agent *agent, PyMethodDef *methods);

/* `name` is an exact str. NULL with an exception. */
Source *source_new(struct agent *agent, const struct event_class *class, PyObject *name, PyObject *fields, int64_t level);

/* Convert `objects` for the fields from `first` on, and write the event. `values` has the fields before those, and
 * room for the rest. Returns -1 with an exception that is the program's, after it has counted the event as lost. */
int source_emit(Source *source, struct event *event, struct value *values, size_t first, PyObject *const *objects);

/* Count an event as lost for the exception that is set. Returns as source_emit does. */
int source_refuse(Source *source, struct event *event);

/* The class of the event with the `own` fields, and then the program's. Raises Error for fields that it cannot have. */
const struct event_class *declare_fields(struct declaration own, PyObject *owner, PyObject *fields, const char *codes);
