/* The name and the fields of a kind of event. */
#pragma once
#include "plan.h"

#define MAX_FIELDS 64                   /* The most fields that a program can give an event. */
#define MAX_ALL_FIELDS (MAX_FIELDS + 3) /* A span adds three more. */
#define DEFAULT_LEVEL 13                /* LTTng's log level for an event that has none. */

struct declaration {
    enum source_kind kind;
    const char *name, *codes;
    const char *const *fields;
};

/* The description of a payload that the caller encodes itself. */
struct layout {
    const char *text; /* The last lines of the event's metadata. */
    int level;
};

/* There is one class for each different declaration, and it is never freed. */
struct event_class {
    const char *name;
    enum source_kind kind;
    size_t field_count;
    const char *codes; /* An `enum code` for each field. */
    const char *const *fields;
    const uint8_t *stored_order; /* NULL if the fields are stored as they were declared. */
    const char *layout;          /* NULL if the codes say how the fields are stored. */
    int level;
    const struct event_class *next_tracepoint;
};

/* These need the tracer's lock. event_class_find finds or creates a class, and returns NULL if there is no memory. */
const struct event_class *event_class_find(const struct declaration *declaration, struct layout layout);
const struct event_class *tracepoint_after(const struct event_class *class); /* For NULL, it returns the first. */
extern const struct event_class *task_switch_class;                          /* NULL in a language that has no tasks. */

static inline size_t stored_field(const struct event_class *class, size_t place)
{
    return class->stored_order ? class->stored_order[place] : place;
}
