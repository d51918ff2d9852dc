/* The Ring type: an event's records in pages that overwrite themselves. Unlike mmap.mmap, it knows about fork. */
#include "module.h"

#include <sys/mman.h>

typedef struct {
    PyObject_HEAD
    perf_page *page;
    unsigned int pages;
    struct process_mark process;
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
    if (!process_mark(&self->process)) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    self->pages = pages;
    void *page = mmap(NULL, (1 + (size_t)pages) * page_size(), PROT_READ, MAP_SHARED, fd, 0);
    if (page == MAP_FAILED) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_DECREF(self);
        return NULL;
    }
    self->page = page;
    /* Take the faults now, and not between two readings. */
    for (size_t i = 0; i <= pages; i++)
        (void)((const volatile char *)self->page)[i * getpagesize()];
    return (PyObject *)self;
}

static void ring_dealloc(Ring *self)
{
    if (self->page && !process_is_forked(&self->process))
        event_unmap(self->page, self->pages);
    object_free(self);
}

static bool is_mapped(const Ring *self)
{
    return !process_is_forked(&self->process) || PyErr_Format(PyExc_ValueError, "the ring is the parent's");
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

static PyType_Slot slots[] = {{Py_tp_new, ring_new}, {Py_tp_dealloc, ring_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec ring_spec = {MODULE_NAME ".Ring", sizeof(Ring), .flags = TYPE_FLAGS, .slots = slots};
