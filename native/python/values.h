/* Turn Python objects into the values of fields. */
#pragma once
#include "agent.h"

#define MAX_LENGTH 65536 /* The most bytes of a str or bytes field. */

/* On failure an exception is set. `object` must outlive the value. */
bool value_convert(struct value *value, char code, PyObject *object);

/* Like value_convert, but takes over the reference to `object`, which may be NULL. On failure the value is an empty
 * string. */
bool value_adopt(struct value *value, char code, PyObject *object);

static inline void values_release(struct value *values, size_t count)
{
    while (count--)
        Py_XDECREF((PyObject *)values[count].owner);
}

/* Store an object that has exactly its field's type and needs no conversion. Returns NULL for any other object, or if
 * there is no room. */
static always_inline char *put_unconverted(char *cursor, const char *limit, char code, PyObject *object)
{
    int64_t integer;

    if (unlikely(limit - cursor < 8))
        return NULL;
    if (code == CODE_S64) {
        int overflow = 0;

        if (unlikely(!is_small_int(object, &integer))) {
            if (!PyLong_CheckExact(object))
                return NULL;
            integer = PyLong_AsLongLongAndOverflow(object, &overflow);
        }
        return overflow ? NULL : put(cursor, &integer, 8);
    }
    if (code == CODE_DOUBLE)
        return PyFloat_CheckExact(object) ? put(cursor, &(double){PyFloat_AS_DOUBLE(object)}, 8) : NULL;
    if (code == CODE_BOOL)
        return PyBool_Check(object) ? put(cursor, &(bool){object == Py_True}, 1) : NULL;
    if (code != CODE_STRING || !PyUnicode_CheckExact(object) || !PyUnicode_IS_COMPACT_ASCII(object))
        return NULL;
    Py_ssize_t size = PyUnicode_GET_LENGTH(object) + 1;
    if (size > limit - cursor || size > MAX_LENGTH)
        return NULL;
    return stpcpy(cursor, PyUnicode_DATA(object)) + 1 == cursor + size ? cursor + size : NULL;
}
