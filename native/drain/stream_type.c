#include "stream_type.h"

#include <structmember.h>
#include <sys/mman.h>
#include <unistd.h>

#include "append.h"
#include "packets.h"
#include "ring.h"
#include "stack_builder.h"

static PyObject *stream_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    int ring_fd;
    unsigned cpu;
    Py_ssize_t size;
    unsigned long long time;

    if (!PyArg_ParseTuple(args, "inIK", &ring_fd, &size, &cpu, &time))
        return NULL;
    Stream *self = (Stream *)type->tp_alloc(type, 0);
    if (!self)
        return NULL;
    self->ring_fd = ring_fd;
    self->ring_size = size;
    self->cpu = cpu;
    self->time = time;
    self->fd = -1;
    self->producer = self->consumer = MAP_FAILED;
    if (ring_fd < 0)
        return (PyObject *)self;
    size_t page_size = getpagesize();
    self->consumer = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_SHARED, ring_fd, 0);
    if (self->consumer != MAP_FAILED)
        self->producer = mmap(NULL, page_size + 2 * size, PROT_READ, MAP_SHARED, ring_fd, page_size);
    if (self->producer == MAP_FAILED) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static void stream_dealloc(PyObject *object)
{
    Stream *self = (Stream *)object;
    PyTypeObject *type = Py_TYPE(object);
    size_t page_size = getpagesize();

    if (self->consumer != MAP_FAILED)
        munmap(self->consumer, page_size);
    if (self->producer != MAP_FAILED)
        munmap((void *)self->producer, page_size + 2 * self->ring_size);
    if (self->ring_lost)
        munmap((void *)((uintptr_t)self->ring_lost & -page_size), page_size);
    Py_XDECREF(self->builder);
    Py_XDECREF(self->capturer);
    type->tp_free(self);
    Py_DECREF(type);
}

static PyObject *stream_begin_file(PyObject *object, PyObject *args)
{
    Stream *self = (Stream *)object;
    unsigned long long limit;
    int fd;

    if (!PyArg_ParseTuple(args, "iK", &fd, &limit))
        return NULL;
    retract_loss(self);
    self->fd = fd;
    self->limit = limit;
    self->size = 0;
    self->has_events = self->has_event_packet = false;
    if (!self->is_opened)
        append_opening(self);
    self->is_opened = self->is_opened || self->size;
    Py_RETURN_NONE;
}

static PyObject *stream_cut(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Stream *self = (Stream *)object;

    write_new_loss(self, ring_lost(self));
    self->archived += self->loss_in_file;
    if (self->archived > self->lost + self->dropped)
        self->lost = self->archived - self->dropped;
    self->sequence += self->is_amended && !self->has_event_packet;
    self->loss_in_file = self->error = 0;
    self->is_amended = self->is_opened = false;
    self->fd = -1;
    self->limit = 0;
    Py_RETURN_NONE;
}

static PyObject *stream_watch_loss(PyObject *object, PyObject *args)
{
    Stream *self = (Stream *)object;
    size_t page_size = getpagesize();
    Py_ssize_t offset;
    int fd;

    if (!PyArg_ParseTuple(args, "in", &fd, &offset))
        return NULL;
    if (self->ring_lost || offset % sizeof *self->ring_lost)
        return PyErr_Format(PyExc_ValueError, "a stream watches one aligned count");
    const char *page = mmap(NULL, page_size, PROT_READ, MAP_SHARED, fd, offset & -page_size);
    if (page == MAP_FAILED)
        return PyErr_SetFromErrno(PyExc_OSError);
    self->ring_lost = (const void *)(page + offset % page_size);
    Py_RETURN_NONE;
}

static PyObject *stream_join_stacks(PyObject *object, PyObject *args)
{
    Stream *self = (Stream *)object;
    PyObject *builder, *capturer;

    if (!PyArg_ParseTuple(args, "OO", &builder, &capturer) || !stack_builder_of(builder))
        return NULL;
    Py_XSETREF(self->builder, Py_NewRef(builder));
    Py_XSETREF(self->capturer, Py_NewRef(capturer));
    Py_RETURN_NONE;
}

static PyObject *stream_tell_loss(PyObject *object, PyObject *args)
{
    unsigned long long lost;

    if (!PyArg_ParseTuple(args, "K", &lost))
        return NULL;
    write_new_loss((Stream *)object, lost);
    Py_RETURN_NONE;
}

static PyObject *stream_feed(PyObject *object, PyObject *args)
{
    Py_buffer records;
    Py_ssize_t at;
    bool is_whole;

    if (!PyArg_ParseTuple(args, "y*n", &records, &at))
        return NULL;
    struct workspace *space = PyMem_RawCalloc(1, sizeof *space);
    if (!space) {
        PyBuffer_Release(&records);
        return PyErr_NoMemory();
    }
    Py_BEGIN_ALLOW_THREADS
    is_whole = consume_buffer((Stream *)object, &records, &at, space);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&records);
    PyMem_RawFree(space);
    return is_whole ? PyLong_FromSsize_t(at) : PyErr_Format(PyExc_ValueError, "no whole record at %zd", at);
}

static PyObject *stream_finish(PyObject *object, PyObject *args)
{
    Stream *self = (Stream *)object;
    unsigned long long time, lost;

    if (!PyArg_ParseTuple(args, "KK", &time, &lost))
        return NULL;
    write_loss(self, time, lost);
    self->is_amended = false;
    self->fd = -1;
    self->limit = 0;
    Py_RETURN_NONE;
}

static PyObject *stream_is_empty(PyObject *object, PyObject *Py_UNUSED(ignored))
{
    Stream *self = (Stream *)object;

    return PyBool_FromLong(self->ring_fd < 0 || *self->consumer == __atomic_load_n(self->producer, __ATOMIC_ACQUIRE));
}

static PyMethodDef stream_methods[] = {
    {"begin_file", stream_begin_file, METH_VARARGS, NULL},
    {"cut", stream_cut, METH_NOARGS, NULL},
    {"feed", stream_feed, METH_VARARGS, NULL},
    {"finish", stream_finish, METH_VARARGS, NULL},
    {"join_stacks", stream_join_stacks, METH_VARARGS, NULL},
    {"tell_loss", stream_tell_loss, METH_VARARGS, NULL},
    {"watch_loss", stream_watch_loss, METH_VARARGS, NULL},
    {"is_empty", stream_is_empty, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef stream_members[] = {
    {"namespace_offset", T_LONGLONG, offsetof(Stream, namespace_offset), 0, NULL},
    {"limit", T_ULONGLONG, offsetof(Stream, limit), 0, NULL},
    {"size", T_ULONGLONG, offsetof(Stream, size), READONLY, NULL},
    {"written", T_ULONGLONG, offsetof(Stream, written), READONLY, NULL},
    {"dropped", T_ULONGLONG, offsetof(Stream, dropped), READONLY, NULL},
    {"stacks_lost", T_ULONGLONG, offsetof(Stream, stacks_lost), READONLY, NULL},
    {"error", T_INT, offsetof(Stream, error), 0, NULL},
    {0},
};

static PyType_Slot stream_slots[] = {
    {Py_tp_new, stream_new},
    {Py_tp_dealloc, stream_dealloc},
    {Py_tp_methods, stream_methods},
    {Py_tp_members, stream_members},
    {0},
};

static PyType_Spec stream_spec = {
    .name = "pmutrace._native.drain.Stream",
    .basicsize = sizeof(Stream),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = stream_slots,
};

int add_stream_type(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&stream_spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;

    Py_XDECREF(type);
    return status;
}

/* Each interpreter has a Stream type of its own, but all of them have the same functions. */
bool is_stream(PyObject *object)
{
    return PyType_GetSlot(Py_TYPE(object), Py_tp_dealloc) == stream_dealloc;
}
