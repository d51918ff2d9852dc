/* Move events from BPF rings into packets. */
#include "stacks.h"

#include <errno.h>
#include <structmember.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "module_slots.h"
#include "stack_builder.h"

#define HEADER sizeof(struct cpu_packet)
/* What a file keeps in hand for the headers and the padding of the packets around a loss. */
#define SLACK (6 * HEADER)
/* Programs wake us only when a ring begins to fill, so this bounds what SIGKILL can take. */
#define FLUSH_MS 100

/* The packet that is being built. */
struct draft {
    struct workspace *space;
    size_t size;
    uint64_t events, begin;
    size_t last_event;    /* its offset */
    uint64_t before_last; /* the time of the event before that one */
};

static void flush_until(Stream *stream, struct draft *draft, uint64_t end)
{
    if (draft->events) {
        struct workspace *space = draft->space;
        if (!stream->error && append_packet(stream, space->packet, draft->size, draft->begin, end, space->filler))
            stream->written += draft->events;
        else
            stream->dropped += draft->events;
    }
    draft->size = HEADER;
    draft->events = 0;
}

static void flush(Stream *stream, struct draft *draft)
{
    flush_until(stream, draft, stream->time);
}

/* Readers doubt every event of a packet that tells of loss. So the last event before one gets its own packet. */
static void flush_before_loss(Stream *stream, struct draft *draft)
{
    if (draft->events > 1) {
        char *packet = draft->space->packet, start[HEADER];
        size_t at = draft->last_event, size = draft->size - at;

        memcpy(start, packet + at, HEADER); /* Padding overwrites it. */
        draft->size = at;
        draft->events--;
        flush_until(stream, draft, draft->before_last);
        memcpy(packet + at, start, HEADER);
        memmove(packet + HEADER, packet + at, size);
        draft->size += size;
        draft->events = 1;
        draft->begin = stream->time;
    }
    flush(stream, draft);
}

static uint64_t ring_lost(const Stream *stream)
{
    return stream->ring_lost ? __atomic_load_n(stream->ring_lost, __ATOMIC_RELAXED) : 0;
}

/* Put in the file the loss that no event has followed, in case this process is killed. */
static void tell_new_loss(Stream *stream, uint64_t lost)
{
    struct timespec now;

    if (Py_MAX(lost, stream->lost) + stream->dropped > stream->archived + stream->told
        && !clock_gettime(CLOCK_MONOTONIC, &now))
        tell_loss(stream, now.tv_sec * UINT64_C(1000000000) + now.tv_nsec - stream->namespace_offset, lost);
}

/* False if the record must wait for another file. */
static inline bool take(Stream *stream, struct draft *draft, const struct record *record)
{
    int32_t gap = record->lost - (uint32_t)stream->lost;
    /* Programs keep time in order unless one is preempted at the wrong instruction. Readers abort on that. */
    uint64_t time = Py_MAX(record->header.timestamp, stream->time);

    if (gap > 0 || draft->size + record->size > PACKET_MAX)
        flush(stream, draft);
    if (stream->error || stream->limit == 0) {
        stream->dropped++;
        return true;
    }
    if (stream->has_events && stream->size + draft->size + record->size + SLACK > stream->limit)
        return false;
    struct event_header *event = memcpy(draft->space->packet + draft->size, &record->header, record->size);
    draft->before_last = stream->time;
    event->timestamp = stream->time = time;
    if (!draft->events++)
        draft->begin = time;
    draft->last_event = draft->size;
    draft->size += record->size;
    stream->has_events = true;
    if (gap > 0) {
        stream->lost += gap;
        flush(stream, draft);
    }
    return true;
}

/* Take the finished records before `end`. False if the file is full.
 * A stream with stacks needs the GIL, and may stop early with an exception set. */
static bool consume(Stream *stream, uint64_t end, struct workspace *space)
{
    const char *data = ring_data(stream);
    struct draft draft = {.space = space, .size = HEADER};
    uint64_t at = *stream->consumer, released = at;
    bool fits = true;

    while (at < end) {
        const char *slot = data + (at & (stream->ring_size - 1));
        uint32_t length = slot_length(slot);
        if (length & RING_BUSY)
            break;
        const struct record *record = (const void *)(slot + RING_HEADER);
        enum joined found = length & RING_DISCARDED ? JOIN_NO_EVENT : JOINED;
        if (stream->builder && found == JOINED && (found = join_stack(stream, at, space, &record)) < JOIN_NO_EVENT)
            break;
        if (found == JOINED && !(fits = take(stream, &draft, record)))
            break;
        at += slot_size(length);
        /* Producers read our position for every event, so it is seldom stored. */
        if (at - released >= stream->ring_size / 16)
            __atomic_store_n(stream->consumer, released = at, __ATOMIC_RELEASE);
    }
    __atomic_store_n(stream->consumer, at, __ATOMIC_RELEASE);
    if (!fits || ring_lost(stream) > stream->lost)
        flush_before_loss(stream, &draft);
    else
        flush(stream, &draft);
    return fits;
}

struct loop {
    PyObject *streams, *renew, *update;
    struct workspace *space;
    PyThreadState *thread; /* The functions below are called without the GIL, and take it with this. */
};

/* Call back into Python. False with an exception set. */
static bool call(struct loop *loop, PyObject *function, const char *format, Py_ssize_t argument)
{
    PyEval_RestoreThread(loop->thread);
    PyObject *result = PyObject_CallFunction(function, format, argument);
    bool fine = result;
    Py_XDECREF(result);
    loop->thread = PyEval_SaveThread();
    return fine;
}

/* Empty each ring once. */
static bool sweep(struct loop *loop)
{
    if (loop->update != Py_None && !call(loop, loop->update, NULL, 0))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(loop->streams); i++) {
        Stream *stream = (Stream *)PyTuple_GET_ITEM(loop->streams, i);
        uint64_t end = __atomic_load_n(stream->producer, __ATOMIC_ACQUIRE);
        for (bool fits = false, failed = false; !fits;) {
            if (stream->builder)
                PyEval_RestoreThread(loop->thread);
            fits = consume(stream, end, loop->space);
            if (stream->builder) {
                failed = PyErr_Occurred();
                loop->thread = PyEval_SaveThread();
            }
            if (failed || (!fits && !call(loop, loop->renew, "n", i)))
                return false;
        }
        tell_new_loss(stream, ring_lost(stream));
    }
    return true;
}

/* Rings are edge-triggered: one is readable whenever it holds anything, and we want to wait for a batch. */
static int watch(PyObject *streams, int stop_fd)
{
    int epoll = epoll_create1(EPOLL_CLOEXEC);
    struct epoll_event stop = {.events = EPOLLIN, .data.u32 = true}, ring = {.events = EPOLLIN | EPOLLET};
    bool failed = epoll < 0 || epoll_ctl(epoll, EPOLL_CTL_ADD, stop_fd, &stop) < 0;

    for (Py_ssize_t i = 0; !failed && i < PyTuple_GET_SIZE(streams); i++)
        failed = epoll_ctl(epoll, EPOLL_CTL_ADD, ((Stream *)PyTuple_GET_ITEM(streams, i))->ring_fd, &ring) < 0;
    if (!failed)
        return epoll;
    PyErr_SetFromErrno(PyExc_OSError);
    if (epoll >= 0)
        close(epoll);
    return -1;
}

static void stream_dealloc(PyObject *object);

/* Each interpreter has a Stream type of its own, and they all share their functions. */
static bool is_stream(PyObject *object)
{
    return PyType_GetSlot(Py_TYPE(object), Py_tp_dealloc) == stream_dealloc;
}

static PyObject *drain(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *streams, *renew, *update = Py_None;
    int stop_fd, epoll = -1;

    if (!PyArg_ParseTuple(args, "O!Oi|O", &PyTuple_Type, &streams, &renew, &stop_fd, &update))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(streams); i++)
        if (!is_stream(PyTuple_GET_ITEM(streams, i)) || ((Stream *)PyTuple_GET_ITEM(streams, i))->ring_fd < 0)
            return PyErr_Format(PyExc_TypeError, "only streams with rings can be drained");
    struct workspace *space = PyMem_RawCalloc(1, sizeof *space);
    if (!space)
        return PyErr_NoMemory();
    bool stopping = stop_fd < 0, fine = stopping || (epoll = watch(streams, stop_fd)) >= 0;

    struct loop loop = {streams, renew, update, space, PyEval_SaveThread()};
    while (fine && (fine = sweep(&loop)) && !stopping) {
        struct epoll_event ready[64];
        int count = epoll_wait(epoll, ready, sizeof ready / sizeof *ready, FLUSH_MS);
        for (int i = 0; i < count; i++)
            stopping |= ready[i].data.u32;
        if (count < 0) {
            int error = errno;
            PyEval_RestoreThread(loop.thread);
            if ((errno = error) != EINTR)
                PyErr_SetFromErrno(PyExc_OSError);
            fine = error == EINTR && PyErr_CheckSignals() == 0;
            loop.thread = PyEval_SaveThread();
        }
    }
    PyEval_RestoreThread(loop.thread);
    if (epoll >= 0)
        close(epoll);
    PyMem_RawFree(space);
    return fine ? Py_NewRef(Py_None) : NULL;
}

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

    tell_new_loss(self, ring_lost(self));
    self->archived += self->told;
    if (self->archived > self->lost + self->dropped)
        self->lost = self->archived - self->dropped;
    self->sequence += self->is_amended && !self->has_event_packet;
    self->told = self->error = 0;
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
    tell_new_loss((Stream *)object, lost);
    Py_RETURN_NONE;
}

static PyObject *stream_feed(PyObject *object, PyObject *args)
{
    const size_t prefix = offsetof(struct record, header);
    Py_buffer records;
    Py_ssize_t at;
    bool torn = false;

    if (!PyArg_ParseTuple(args, "y*n", &records, &at))
        return NULL;
    struct draft draft = {.space = PyMem_RawCalloc(1, sizeof *draft.space), .size = HEADER};
    Py_BEGIN_ALLOW_THREADS
    while (draft.space && at < records.len) {
        const struct record *record = (const void *)((const char *)records.buf + at);
        size_t left = records.len - at;
        torn = at < 0 || left < sizeof *record || record->size < sizeof record->header || prefix + record->size > left;
        if (torn || !take((Stream *)object, &draft, record))
            break;
        at += prefix + record->size;
    }
    flush((Stream *)object, &draft);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&records);
    if (!draft.space)
        return PyErr_NoMemory();
    PyMem_RawFree(draft.space);
    return torn ? PyErr_Format(PyExc_ValueError, "no whole record at %zd", at) : PyLong_FromSsize_t(at);
}

static PyObject *stream_finish(PyObject *object, PyObject *args)
{
    Stream *self = (Stream *)object;
    unsigned long long time, lost;

    if (!PyArg_ParseTuple(args, "KK", &time, &lost))
        return NULL;
    tell_loss(self, time, lost);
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

static int add_stream_type(PyObject *module)
{
    PyObject *type = PyType_FromSpec(&stream_spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;

    Py_XDECREF(type);
    return status;
}

static PyMethodDef methods[] = {{"drain", drain, METH_VARARGS, NULL}, {0}};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_stream_type}, ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.drain",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_drain(void)
{
    return PyModuleDef_Init(&definition);
}
