/* Write a sample as a trace event. */
#include "trace_event.h"

#include <stddef.h>

#include "packet.h"

/* Each letter in a plan's `steps` stands for one field. sampling/plan.py has the same letters. */
enum step {
    IP = 'i', PID = 'p', TID = 't', VPID = 'P', VTID = 'T', PERIOD = 'w', ADDRESS = 'a', NAME = 'n', COUNTER = 'c',
    STACK = 's', KERNEL_STACK = 'k', USER_STACK = USER_STACK_STEP,
};

/* What comes before an event's fields, in the form that drain.Stream.feed takes. */
struct __attribute__((packed)) record {
    uint32_t lost;
    uint16_t size;
    struct event_header header;
};

static char *put(char *at, const void *data, size_t size)
{
    return (char *)memcpy(at, data, size) + size;
}

static char *put_frames(char *at, const uint64_t *address, uint32_t count)
{
    return put(put(at, &count, sizeof count), address, count * sizeof *address);
}

/* `names` holds each thread's (since, name) pairs, oldest first. */
char *put_name(char *at, PyObject *names, const struct sample *sample)
{
    PyObject *tid = PyLong_FromUnsignedLong(sample->tid);
    PyObject *history = tid ? PyObject_GetItem(names, tid) : NULL;
    unsigned long long since = UINT64_MAX;
    const char *name = "";

    Py_XDECREF(tid);
    if (!history)
        return NULL;
    for (Py_ssize_t i = PyList_Size(history); i-- > 0 && since > sample->time;)
        if (!PyArg_ParseTuple(PyList_GET_ITEM(history, i), "Ky", &since, &name))
            break;
    memset(at, 0, NAME_SIZE);
    memcpy(at, name, strnlen(name, NAME_SIZE));
    Py_DECREF(history);
    return PyErr_Occurred() ? NULL : at + NAME_SIZE;
}

char *put_event(struct batch *batch, char *start)
{
    const struct sample *sample = &batch->sample;
    const uint64_t *totals = (uint64_t *)PyByteArray_AS_STRING(batch->plan.totals);
    char *at = start + sizeof(struct record);

    for (const char *step = batch->plan.steps; at && *step; step++) {
        switch ((enum step)*step) {
        case IP: at = put(at, &sample->ip, 8); break;
        case PID: at = put(at, &(uint32_t){host_id(batch, sample->pid)}, 4); break;
        case TID: at = put(at, &(uint32_t){host_id(batch, sample->tid)}, 4); break;
        case VPID: at = put(at, &sample->pid, 4); break;
        case VTID: at = put(at, &sample->tid, 4); break;
        case PERIOD: at = put(at, &sample->period, 8); break;
        case ADDRESS: at = put(at, &sample->address, 8); break;
        case NAME: at = put_name(at, batch->names, sample); break;
        case COUNTER: at = put(at, totals++, 8); break;
        case STACK: at = put_frames(at, batch->stack, batch->stack_size); break;
        case KERNEL_STACK: at = put_frames(at, sample->frames, sample->in_kernel); break;
        case USER_STACK:
            at = put_frames(at, sample->frames + sample->in_kernel, sample->frame_count - sample->in_kernel);
        }
    }
    if (at) {
        struct event_header header = {batch->plan.event_id, sample->time};
        struct record record = {batch->lost, at - start - offsetof(struct record, header), header};
        memcpy(start, &record, sizeof record);
    }
    return at;
}
