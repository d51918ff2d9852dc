/* How C code takes a trace's events, in time order, from a pmutrace._native.decode.Cursor.
 *
 *     Cursor *cursor = cursor_of(object);
 *     if (!cursor || !cursor_claim(cursor))
 *         return NULL;
 *     for (const Event *event; (event = cursor->next(cursor));)
 *         use(event->class_index, event->values[slot].u);
 *     cursor_release(cursor);
 */
#pragma once
#include <Python.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "busy.h"

#define CURSOR_TYPE_NAME "pmutrace._native.decode.Cursor"

/* One decoded field. The field's kind (trace/fields.py) says which member holds the value. */
typedef struct Value {
    union {
        uint64_t u;                /* INTEGER; a counter that was not read is UINT64_MAX */
        int64_t i;                 /* INTEGER that is signed, extended to 64 bits */
        double f;                  /* FLOAT */
        const char *text;          /* STRING, TEXT: `size` bytes with no NUL, perhaps not UTF-8. BLOB: any bytes. */
        const struct Value *items; /* ARRAY, STRUCT: `size` items. VARIANT: one item; `size` is its option. */
    };
    uint64_t size;
} Value;

/* An event, with its values and their text, is valid until the next call of `next`. It is safe to read up to 8 bytes
 * past the end of a text. */
typedef struct {
    int64_t timestamp;     /* ns since the epoch; 0 in a stream with no clock */
    uint32_t class_index;  /* an index into Reader.classes */
    uint32_t stream_index; /* an index into Reader.streams */
    uint64_t gaps;         /* It changes between two events of a stream if events may be missing there. */
    const Value *values;   /* one for each of EventClass.fields */
} Event;

typedef struct Cursor {
    PyObject_HEAD
    /* Returns the next event, or NULL at the end. It needs no GIL, and it never fails: what cannot be read is
     * recorded as damage and skipped. Time goes backwards only where damage is recorded. */
    const Event *(*next)(struct Cursor *);
    /* The same, but it stores the event in the caller's memory. `values` must have room for `most_values`. Text is
     * not copied. */
    bool (*next_into)(struct Cursor *, Event *, Value *values);
    size_t most_values;
    atomic_bool is_busy;
} Cursor;

/* Cast an object to a Cursor. Returns NULL, with an exception set, if it is not one. */
static inline Cursor *cursor_of(PyObject *object)
{
    if (strcmp(Py_TYPE(object)->tp_name, CURSOR_TYPE_NAME) == 0)
        return (Cursor *)object;
    PyErr_SetString(PyExc_TypeError, "expected a trace's cursor");
    return NULL;
}

/* Take a cursor for the caller alone, so that no other thread and no Python code that the caller runs can use it.
 * Returns false, with an exception set, if it is in use. */
static inline bool cursor_claim(Cursor *cursor)
{
    return busy_begin(&cursor->is_busy, "the cursor is being read already");
}

static inline void cursor_release(Cursor *cursor)
{
    busy_end(&cursor->is_busy);
}
