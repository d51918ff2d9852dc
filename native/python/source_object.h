/* A source of events that the program has declared: a tracepoint, a span's name and fields, or a logger and a level. */
#pragma once
#include "emit.h"

typedef struct Source {
    PyObject_HEAD
    struct source source, span_end;
    struct agent *agent;
    PyObject *name, *fields;
    struct value name_text;
    uint64_t reported_epoch;  /* The last epoch in which a note said that values did not fit. */
    struct Source *same_name; /* The next source for a span of this name, which has other fields. */
} Source;

int sources_init(struct agent *agent, PyMethodDef *methods);

/* `name` must be an exact str. Returns NULL with an exception set on failure. */
Source *source_new(struct agent *agent, const struct event_class *class, PyObject *name, PyObject *fields,
    int64_t level);

/* Convert `objects` to the values of the fields from `first` on, and write the event. `values` holds the earlier
 * fields, and has room for the rest. If the program must get an exception, this counts the event as lost and returns
 * -1. */
int source_emit(Source *source, struct event *event, struct value *values, size_t first, PyObject *const *objects);

/* Count an event as lost because of the exception that is set. The result is as for source_emit. */
int source_drop_event(Source *source, struct event *event);

/* Returns the class of an event that has the fields in `own`, followed by the program's `fields`. Raises pmutrace.Error
 * if a field's name is not allowed. */
const struct event_class *declare_fields(struct declaration own, PyObject *owner, PyObject *fields, const char *codes);
