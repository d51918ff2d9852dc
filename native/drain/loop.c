#include "loop.h"

#include <errno.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "append.h"
#include "packets.h"
#include "ring.h"
#include "stream_type.h"

/* Programs wake us only when a ring begins to fill. This limits how much is lost if we are killed. */
#define FLUSH_MS 100

struct loop {
    PyObject *streams, *renew, *update;
    struct workspace *space;
    PyThreadState *thread; /* The functions below are called without the GIL, and take it with this. */
};

/* Call back into Python. Returns false if that raised an exception. */
static bool call(struct loop *loop, PyObject *function, const char *format, Py_ssize_t argument)
{
    PyEval_RestoreThread(loop->thread);
    PyObject *result = PyObject_CallFunction(function, format, argument);
    bool ok = result;
    Py_XDECREF(result);
    loop->thread = PyEval_SaveThread();
    return ok;
}

/* Empty each ring once. Returns false if an exception is set. */
static bool drain_once(struct loop *loop)
{
    if (loop->update != Py_None && !call(loop, loop->update, NULL, 0))
        return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(loop->streams); i++) {
        Stream *stream = (Stream *)PyTuple_GET_ITEM(loop->streams, i);
        uint64_t end = __atomic_load_n(stream->producer, __ATOMIC_ACQUIRE);
        for (bool fits = false, failed = false; !fits;) {
            if (stream->builder)
                PyEval_RestoreThread(loop->thread);
            fits = consume_ring(stream, end, loop->space);
            if (stream->builder) {
                failed = PyErr_Occurred();
                loop->thread = PyEval_SaveThread();
            }
            if (failed || (!fits && !call(loop, loop->renew, "n", i)))
                return false;
        }
        write_new_loss(stream, ring_lost(stream));
    }
    return true;
}

/* Returns an epoll descriptor, or -1 with an exception set. A ring is readable whenever it holds anything, so rings
 * are edge-triggered in order to wait for a batch. */
static int open_epoll(PyObject *streams, int stop_fd)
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

PyObject *drain(PyObject *Py_UNUSED(module), PyObject *args)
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
    bool stopping = stop_fd < 0, ok = stopping || (epoll = open_epoll(streams, stop_fd)) >= 0;

    struct loop loop = {streams, renew, update, space, PyEval_SaveThread()};
    while (ok && (ok = drain_once(&loop)) && !stopping) {
        struct epoll_event ready[64];
        int count = epoll_wait(epoll, ready, sizeof ready / sizeof *ready, FLUSH_MS);
        for (int i = 0; i < count; i++)
            stopping |= ready[i].data.u32;
        if (count < 0) {
            int error = errno;
            PyEval_RestoreThread(loop.thread);
            if ((errno = error) != EINTR)
                PyErr_SetFromErrno(PyExc_OSError);
            ok = error == EINTR && PyErr_CheckSignals() == 0;
            loop.thread = PyEval_SaveThread();
        }
    }
    PyEval_RestoreThread(loop.thread);
    if (epoll >= 0)
        close(epoll);
    PyMem_RawFree(space);
    return ok ? Py_NewRef(Py_None) : NULL;
}
