/* Turn the samples in a perf ring into trace events. */
#include <Python.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>

#include "module_slots.h"
#include "packet.h"

#define MAX_COUNTERS 32
#define MAX_FRAMES 1024
#define NAME_SIZE 16
#define MAX_EVENT (3 * 8 * MAX_FRAMES + 4096)

/* The steps of a plan, as kernel/sampling/plan.py writes them. */
enum step {
    IP = 'i', PID = 'p', TID = 't', VPID = 'P', VTID = 'T', PERIOD = 'w', NAME = 'n', COUNTER = 'c',
    STACK = 's', KERNEL_STACK = 'k', USER_STACK = 'u',
};

struct plan {
    unsigned short event_id;
    unsigned long long period; /* 0 if each sample has its own */
    int counters, words_per_counter, has_stack, per_thread;
    const char *steps;
    PyObject *totals; /* a bytearray: what each counter has reached on this CPU */
};

struct sample {
    uint64_t id, ip;
    uint32_t pid, tid;
    uint64_t time;
    /* The record goes on with what the plan says it has. */
    uint64_t rest[];
};

struct frames {
    uint64_t address[MAX_FRAMES];
    uint32_t count, in_kernel;
};

/* The containers are one sampler's, and only one thread at a time runs a sampler. */
struct batch {
    PyObject *plans, *names, *readings, *hits, *note;
    uint64_t lost, throttles;
    Py_buffer host_ids; /* By the id in our pid namespace. If it is empty, ids stay as they are. */
    union {
        struct sample sample;
        uint64_t words[65536 / 8];
    };
    struct frames frames;
};

/* What drain.Stream.feed takes. */
struct __attribute__((packed)) record {
    uint32_t lost;
    uint16_t size;
    struct event_header header;
};

static char *put(char *at, const void *data, size_t size)
{
    return (char *)memcpy(at, data, size) + size;
}

static char *put_host_id(char *at, const struct batch *batch, uint32_t id)
{
    const uint32_t *table = batch->host_ids.buf;

    return put(at, id < batch->host_ids.len / sizeof id ? &table[id] : &id, sizeof id);
}

static char *put_frames(char *at, const uint64_t *address, uint32_t count)
{
    return put(put(at, &count, sizeof count), address, count * sizeof *address);
}

/* `names` holds each thread's (since, name) pairs, oldest first. */
static char *put_name(char *at, PyObject *names, const struct sample *sample)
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

/* A task's counters are its own on each CPU. Their steps add up to a count that never goes back. */
static bool accumulate(struct batch *batch, const struct plan *plan, const uint64_t *values, uint64_t *totals)
{
    uint64_t now[MAX_COUNTERS], before[MAX_COUNTERS] = {0};
    size_t size = plan->counters * sizeof *now;
    PyObject *key = Py_BuildValue("IK", plan->per_thread ? batch->sample.tid : 0, batch->sample.id);
    PyObject *last = key ? PyDict_GetItem(batch->readings, key) : NULL;

    if (last && PyBytes_Check(last) && (size_t)PyBytes_GET_SIZE(last) == size)
        memcpy(before, PyBytes_AS_STRING(last), size);
    for (int i = 0; i < plan->counters; i++) {
        now[i] = values[(i + 1) * plan->words_per_counter];
        totals[i] += now[i] >= before[i] ? now[i] - before[i] : now[i];
    }
    PyObject *reading = key ? PyBytes_FromStringAndSize((char *)now, size) : NULL;
    bool stored = reading && PyDict_SetItem(batch->readings, key, reading) == 0;
    Py_XDECREF(key);
    Py_XDECREF(reading);
    return stored;
}

/* Tell Python of each address once for each mapping, so that it can find the file that was there. */
static bool note_hit(struct batch *batch, uint64_t address)
{
    uint32_t pid = address >> 63 ? 0 : batch->sample.pid;
    unsigned long long time = batch->sample.time, since = 0, until = 0;
    PyObject *key = Py_BuildValue("IK", pid, address);
    PyObject *noted = key ? PyDict_GetItemWithError(batch->hits, key) : NULL;

    Py_XDECREF(key);
    if (noted ? !PyArg_ParseTuple(noted, "KK", &since, &until) : PyErr_Occurred() != NULL)
        return false;
    if (since <= time && time < until)
        return true;
    PyObject *result = PyObject_CallFunction(batch->note, "IKK", pid, address, time);
    Py_XDECREF(result);
    return result != NULL;
}

static bool read_frames(struct batch *batch, const uint64_t *chain)
{
    struct frames *frames = &batch->frames;
    bool in_kernel = false;

    for (uint64_t i = 1; i <= chain[0] && frames->count < MAX_FRAMES; i++) {
        if (chain[i] >= (uint64_t)PERF_CONTEXT_MAX) {
            in_kernel = chain[i] == (uint64_t)PERF_CONTEXT_KERNEL;
        } else {
            frames->address[frames->count++] = chain[i];
            frames->in_kernel += in_kernel;
            if (!note_hit(batch, chain[i]))
                return false;
        }
    }
    return true;
}

static bool find_plan(struct batch *batch, struct plan *plan)
{
    PyObject *id = PyLong_FromUnsignedLongLong(batch->sample.id);
    PyObject *found = id ? PyObject_GetItem(batch->plans, id) : NULL;
    bool parsed = found && PyArg_ParseTuple(found, "HKiippyY", &plan->event_id, &plan->period, &plan->counters,
                                            &plan->words_per_counter, &plan->has_stack, &plan->per_thread,
                                            &plan->steps, &plan->totals);

    Py_XDECREF(id);
    Py_XDECREF(found); /* `plans` keeps it alive. */
    if (parsed && (plan->counters > MAX_COUNTERS || PyByteArray_GET_SIZE(plan->totals) != 8 * plan->counters))
        return PyErr_SetString(PyExc_ValueError, "the plan's totals do not fit its counters"), false;
    return parsed;
}

/* Returns the end of the event, or NULL with an exception set. */
static char *convert_sample(struct batch *batch, char *start)
{
    const struct sample *sample = &batch->sample;
    const uint64_t *rest = sample->rest;
    struct frames *frames = &batch->frames;
    struct plan plan;

    if (!find_plan(batch, &plan) || !note_hit(batch, sample->ip))
        return NULL;
    uint64_t period = plan.period ? plan.period : *rest++;
    uint64_t *totals = (uint64_t *)PyByteArray_AS_STRING(plan.totals);
    if (plan.counters) {
        if (!accumulate(batch, &plan, rest + 1, totals))
            return NULL;
        rest += 1 + rest[0] * plan.words_per_counter;
    }
    frames->count = frames->in_kernel = 0;
    if (plan.has_stack && !read_frames(batch, rest))
        return NULL;

    char *at = start + sizeof(struct record);
    for (const char *step = plan.steps; at && *step; step++) {
        switch ((enum step)*step) {
        case IP: at = put(at, &sample->ip, 8); break;
        case PID: at = put_host_id(at, batch, sample->pid); break;
        case TID: at = put_host_id(at, batch, sample->tid); break;
        case VPID: at = put(at, &sample->pid, 4); break;
        case VTID: at = put(at, &sample->tid, 4); break;
        case PERIOD: at = put(at, &period, 8); break;
        case NAME: at = put_name(at, batch->names, sample); break;
        case COUNTER: at = put(at, totals++, 8); break;
        case STACK: at = put_frames(at, frames->address, frames->count); break;
        case KERNEL_STACK: at = put_frames(at, frames->address, frames->in_kernel); break;
        case USER_STACK: at = put_frames(at, frames->address + frames->in_kernel, frames->count - frames->in_kernel);
        }
    }
    if (at) {
        struct record record = {batch->lost, at - start - offsetof(struct record, header), {plan.event_id, sample->time}};
        memcpy(start, &record, sizeof record);
    }
    return at;
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct batch *batch = PyMem_Malloc(sizeof *batch);
    PyObject *events = NULL;
    Py_ssize_t size, used = 0;
    const char *data;

    if (!batch)
        return PyErr_NoMemory();
    batch->host_ids = (Py_buffer){0};
    if (!PyArg_ParseTuple(args, "y#KO!OO!O!O|y*", &data, &size, &batch->lost, &PyDict_Type, &batch->plans,
                          &batch->names, &PyDict_Type, &batch->readings, &PyDict_Type, &batch->hits, &batch->note,
                          &batch->host_ids)
        || !(events = PyByteArray_FromStringAndSize(NULL, 0)))
        goto fail;
    batch->throttles = 0;
    for (struct perf_event_header header; size >= (Py_ssize_t)sizeof header; data += header.size, size -= header.size) {
        memcpy(&header, data, sizeof header);
        if (header.size < sizeof header || header.size > size) {
            PyErr_SetString(PyExc_ValueError, "a record overruns the ring");
            goto fail;
        }
        memcpy(batch->words, data + sizeof header, header.size - sizeof header);
        if (header.type == PERF_RECORD_LOST) {
            batch->lost += batch->words[1];
        } else if (header.type == PERF_RECORD_THROTTLE) {
            batch->throttles++;
        } else if (header.type == PERF_RECORD_SAMPLE) {
            if (used + MAX_EVENT > PyByteArray_GET_SIZE(events) && PyByteArray_Resize(events, 2 * used + MAX_EVENT) < 0)
                goto fail;
            char *end = convert_sample(batch, PyByteArray_AS_STRING(events) + used);
            if (!end)
                goto fail;
            used = end - PyByteArray_AS_STRING(events);
        }
    }
    PyObject *result = Py_BuildValue("y#KK", PyByteArray_AS_STRING(events), used, batch->lost, batch->throttles);
    Py_DECREF(events);
    PyBuffer_Release(&batch->host_ids);
    PyMem_Free(batch);
    return result;
fail:
    Py_XDECREF(events);
    PyBuffer_Release(&batch->host_ids);
    PyMem_Free(batch);
    return NULL;
}

/* The kernel's rule: read the head before the data, and store the tail after. */
static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer ring;

    if (!PyArg_ParseTuple(args, "w*", &ring))
        return NULL;
    struct perf_event_mmap_page *page = ring.buf;
    const char *data = (const char *)page + page->data_offset;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    size_t size = head - page->data_tail, start = page->data_tail & (page->data_size - 1);
    size_t first = Py_MIN(size, page->data_size - start);
    PyObject *records = PyBytes_FromStringAndSize(NULL, size);

    if (records) {
        memcpy(put(PyBytes_AS_STRING(records), data + start, first), data, size - first);
        __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
    }
    PyBuffer_Release(&ring);
    return records;
}

static PyMethodDef methods[] = {{"convert", convert, METH_VARARGS, NULL}, {"take", take, METH_VARARGS, NULL}, {0}};

static PyModuleDef_Slot slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.samples",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_samples(void)
{
    return PyModuleDef_Init(&definition);
}
