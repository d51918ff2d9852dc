/* Convert Python objects to field values, and truncate those that are too long. */
#include "values.h"

#define CUT_MARK "...[truncated]"
#define CUT_LENGTH (MAX_LENGTH - (sizeof CUT_MARK - 1))

/* Takes over the reference to `bytes`. */
static bool set_bytes(struct value *value, PyObject *bytes)
{
    if (!bytes)
        return false;
    Py_XDECREF((PyObject *)value->owner);
    value->owner = bytes;
    value->text = PyBytes_AS_STRING(bytes);
    value->length = PyBytes_GET_SIZE(bytes);
    return true;
}

static bool truncate_text(struct value *value, const char *text, size_t length)
{
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, length + strlen(CUT_MARK));

    if (bytes) {
        memcpy(PyBytes_AS_STRING(bytes), text, length);
        strcpy(PyBytes_AS_STRING(bytes) + length, CUT_MARK);
    }
    return set_bytes(value, bytes);
}

static PyObject *escape_nuls(const char *text, size_t length)
{
    size_t size = length;

    for (size_t i = 0; i < length; i++)
        size += text[i] ? 0 : strlen("\\x00") - 1;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, size);
    char *cursor = bytes ? PyBytes_AS_STRING(bytes) : NULL;
    for (size_t i = 0; cursor && i < length; i++)
        cursor = text[i] ? put(cursor, &text[i], 1) : put(cursor, "\\x00", strlen("\\x00"));
    return bytes;
}

/* A NUL would end the string early, and a lone surrogate is not UTF-8: both are stored as Python escapes. */
static bool encode_string(struct value *value, PyObject *string)
{
    PyObject *start = PyUnicode_Substring(string, 0, MAX_LENGTH + 1);
    bool encoded = start && set_bytes(value, PyUnicode_AsEncodedString(start, "utf-8", "backslashreplace"));

    Py_XDECREF(start);
    if (!encoded)
        return false;
    if (strlen(value->text) != value->length && !set_bytes(value, escape_nuls(value->text, value->length)))
        return false;
    if (value->length <= MAX_LENGTH)
        return true;
    size_t length = CUT_LENGTH;
    while ((value->text[length] & 0xC0) == 0x80)
        length--;
    return truncate_text(value, value->text, length);
}

static bool convert_string(struct value *value, PyObject *object)
{
    if (!PyUnicode_Check(object) && !(object = value->owner = PyObject_Str(object)))
        return false;
    if (PyUnicode_IS_COMPACT_ASCII(object) && PyUnicode_GET_LENGTH(object) <= MAX_LENGTH) {
        value->text = PyUnicode_DATA(object);
        value->length = PyUnicode_GET_LENGTH(object);
        if (strlen(value->text) == value->length)
            return true;
    }
    return encode_string(value, object);
}

static bool convert_bytes(struct value *value, PyObject *object)
{
    Py_buffer view;

    if (PyBytes_Check(object) && PyBytes_GET_SIZE(object) <= MAX_LENGTH) {
        value->text = PyBytes_AS_STRING(object);
        value->length = PyBytes_GET_SIZE(object);
        return true;
    }
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) < 0)
        return false;
    /* Make a copy, because the __str__ of another field's value could resize a bytearray. */
    bool done = view.len > MAX_LENGTH ? truncate_text(value, view.buf, CUT_LENGTH)
                                      : set_bytes(value, PyBytes_FromStringAndSize(view.buf, view.len));
    PyBuffer_Release(&view);
    return done;
}

bool value_convert(struct value *value, char code, PyObject *object)
{
    *value = (struct value){.code = code};
    switch (code) {
    case CODE_BOOL:
        return (value->integer = PyObject_IsTrue(object)) >= 0;
    case CODE_DOUBLE:
        return (value->real = PyFloat_AsDouble(object)) != -1 || !PyErr_Occurred();
    case CODE_STRING:
    case CODE_BYTES:
        if ((code == CODE_STRING ? convert_string : convert_bytes)(value, object))
            return true;
        values_release(value, 1);
        value->owner = NULL;
        return false;
    case CODE_U64:
        return (value->integer = PyLong_AsUnsignedLongLong(object)) != -1 || !PyErr_Occurred();
    default:
        return (value->integer = PyLong_AsLongLong(object)) != -1 || !PyErr_Occurred();
    }
}

bool value_adopt(struct value *value, char code, PyObject *object)
{
    if (!object || !value_convert(value, code, object)) {
        Py_XDECREF(object);
        *value = value_text("", 0);
        return false;
    }
    if (value->owner)
        Py_DECREF(object);
    else
        value->owner = object;
    return true;
}
