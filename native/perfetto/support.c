/* The two things that can fail in a drawing: getting memory, and calling Python. A failure ends it by a longjmp. */
#include "drawing.h"

void fail(Drawing *self)
{
    longjmp(*self->listener.escape, 1);
}

void *allocate(Drawing *self, size_t size)
{
    void **block = calloc(1, sizeof(void *) + size);
    if (!block)
        fail(self);
    *block = self->blocks;
    self->blocks = block;
    return block + 1;
}

Value copy_text(Drawing *self, const Value *text)
{
    return (Value){.text = memcpy(allocate(self, text->size), text->text, text->size), .size = text->size};
}

void call_python(Drawing *self, uint64_t *results, size_t count, const char *method, const char *format, ...)
{
    PyGILState_STATE gil = PyGILState_Ensure();
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? PyObject_GetAttrString(self->callbacks, method) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    for (size_t i = 0; result && i < count && !PyErr_Occurred(); i++) {
        PyObject *item = PyTuple_GetItem(result, i);
        results[i] = item ? PyLong_AsUnsignedLongLongMask(item) : 0;
    }
    Py_XDECREF(result);
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    bool has_failed = PyErr_Occurred();
    PyGILState_Release(gil);
    if (has_failed)
        fail(self);
}
