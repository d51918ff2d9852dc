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

/* One decoded field. Which member holds it follows from the field's kind (ctf/fields.py). */
typedef struct Value {
    union {
        uint64_t u;                /* INTEGER; a counter that was not read is UINT64_MAX */
        int64_t i;                 /* INTEGER that is signed, extended to 64 bits */
        double f;                  /* FLOAT */
        const char *text;          /* STRING, TEXT: `size` bytes, with no NUL, maybe not UTF-8. BLOB: any bytes */
        const struct Value *items; /* ARRAY, STRUCT: `size` items. VARIANT: one item, of option `size` */
    };
    uint64_t size;
} Value;

/* All of it, text included, lasts until the next call of `next`. 8 bytes past a text can be read. */
typedef struct {
    int64_t timestamp;     /* ns since the epoch; 0 in a stream with no clock */
    uint32_t class_index;  /* into Trace.classes */
    uint32_t stream_index; /* into Trace.streams */
    uint64_t gaps;         /* differs between two events of a stream if any may be missing between them */
    const Value *values;   /* one for each of EventClass.fields */
} Event;

typedef struct Cursor {
    PyObject_HEAD
    /* The next event, or NULL at the end. It needs no GIL, and it never fails: trouble is noted as damage
     * and passed over. Time steps back only where damage is noted. */
    const Event *(*next)(struct Cursor *);
    /* The same, into the caller's memory, which must have room for `most_values`. Text is not copied. */
    bool (*next_into)(struct Cursor *, Event *, Value *values);
    size_t most_values;
    atomic_bool is_busy;
} Cursor;

/* The cursor that an object is, or NULL with an exception set. */
static inline Cursor *cursor_of(PyObject *object)
{
    if (strcmp(Py_TYPE(object)->tp_name, CURSOR_TYPE_NAME) == 0)
        return (Cursor *)object;
    PyErr_SetString(PyExc_TypeError, "expected a trace's cursor");
    return NULL;
}

/* Keep a cursor from other threads, and from Python code that the caller runs. False, with an exception set,
 * if another has it. */
static inline bool cursor_claim(Cursor *cursor)
{
    return busy_begin(&cursor->is_busy, "the cursor is being read already");
}

static inline void cursor_release(Cursor *cursor)
{
    busy_end(&cursor->is_busy);
}
