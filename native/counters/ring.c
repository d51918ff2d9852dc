/* The Ring type: an event's records in pages that overwrite themselves. Unlike mmap.mmap, it knows about fork. */
#include "module.h"

typedef struct {
    PyObject_HEAD
    perf_page *page;
    unsigned int pages;
    const volatile uint64_t *process;
    uint64_t born;
} Ring;

static PyObject *ring_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"fd", "pages", NULL};
    unsigned int pages;
    int fd;

    if (!PyArg_ParseTupleAndKeywords(args, keywords, "iI", names, &fd, &pages))
        return NULL;
    Ring *self = (Ring *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->process = process_word(&self->born);
    self->pages = pages;
    if (!(self->page = page_map(fd, pages))) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_DECREF(self);
        return NULL;
    }
    for (size_t i = 1; i <= pages; i++)
        (void)((const volatile char *)self->page)[i * getpagesize()];
    return (PyObject *)self;
}

static void ring_dealloc(Ring *self)
{
    if (*self->process == self->born)
        page_unmap(self->page, self->pages);
    Py_TYPE(self)->tp_free(self);
}

static bool is_mapped(const Ring *self)
{
    return *self->process == self->born || PyErr_Format(PyExc_ValueError, "the ring is the parent's");
}

static PyObject *ring_head(Ring *self, PyObject *Py_UNUSED(none))
{
    return is_mapped(self) ? PyLong_FromUnsignedLongLong(__atomic_load_n(&self->page->data_head, __ATOMIC_ACQUIRE))
                           : NULL;
}

static PyObject *ring_data(Ring *self, PyObject *Py_UNUSED(none))
{
    size_t size = getpagesize();

    return is_mapped(self) ? PyBytes_FromStringAndSize((const char *)self->page + size, self->pages * size) : NULL;
}

static PyMethodDef methods[] = {
    {"head", (PyCFunction)ring_head, METH_NOARGS, NULL},
    {"data", (PyCFunction)ring_data, METH_NOARGS, NULL},
    {0},
};

PyTypeObject RingType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "pmutrace._native.counters.Ring",
    .tp_basicsize = sizeof(Ring),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = ring_new,
    .tp_dealloc = (destructor)ring_dealloc,
    .tp_methods = methods,
};
