/* The memory of columns, which Python takes over with no copy. */
#include "column.h"
#include <sys/mman.h>

enum { FIRST_SIZE = 64 << 10, HUGE_PAGE = 2 << 20 };

typedef struct {
    PyObject_HEAD
    Column column;
    size_t used;
} Buffer;

static bool resize(Column *column, size_t least)
{
    size_t size = FIRST_SIZE;
    while (size < least)
        size *= 2;
    char *bytes = column->bytes ? mremap(column->bytes, column->size, size, MREMAP_MAYMOVE)
                                : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return false;
    /* Getting fresh memory page by page would cost more than the fold. */
    if (size >= HUGE_PAGE)
        madvise(bytes, size, MADV_HUGEPAGE);
    *column = (Column){bytes, size};
    return true;
}

void column_grow(Fold *fold, Column *column, size_t size)
{
    if (!resize(column, size))
        longjmp(fold->escape, 1);
}

void column_free(Column *column)
{
    if (column->bytes)
        munmap(column->bytes, column->size);
    *column = (Column){0};
}

PyObject *column_export(Column *column, size_t size, PyObject *type)
{
    if (!column->bytes)
        Py_RETURN_NONE;
    if (size > column->size && !resize(column, size))
        return PyErr_NoMemory();
    Buffer *self = PyObject_New(Buffer, (PyTypeObject *)type);
    if (self) {
        self->column = *column;
        self->used = size;
        *column = (Column){0};
    }
    return (PyObject *)self;
}

static int buffer_get(Buffer *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->column.bytes, self->used, true, flags);
}

static void buffer_dealloc(Buffer *self)
{
    PyTypeObject *type = Py_TYPE(self);
    column_free(&self->column);
    type->tp_free(self);
    Py_DECREF(type);
}

PyObject *column_type_new(void)
{
    static PyType_Slot slots[] = {{Py_tp_dealloc, buffer_dealloc}, {Py_bf_getbuffer, buffer_get}, {0}};
    static PyType_Spec spec = {
        .name = "pmutrace._native.fold.Column",
        .basicsize = sizeof(Buffer),
        .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
        .slots = slots,
    };
    return PyType_FromSpec(&spec);
}
