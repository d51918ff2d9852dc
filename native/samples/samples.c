/* Turn the samples in a perf ring into trace events. */
#include "pauser.h"
#include "sample.h"
#include "selection.h"

#include <stddef.h>

#include "captures.h"
#include "module_slots.h"
#include "module_types.h"
#include "packet.h"
#include "stack_builder.h"

#define NAME_SIZE 16
#define OUTPUT_HEADER 24 /* before what BPF wrote: the header, the id, a size and padding */
#define MOST_NESTED 4
#define MAX_EVENT (3 * 8 * MAX_STACK_WORDS + 4096)

/* The steps of a plan, as sampling/plan.py writes them. */
enum step {
    IP = 'i', PID = 'p', TID = 't', VPID = 'P', VTID = 'T', PERIOD = 'w', ADDRESS = 'a', NAME = 'n', COUNTER = 'c',
    STACK = 's', KERNEL_STACK = 'k', USER_STACK = 'u',
};

/* The containers are one sampler's, and only one thread at a time runs a sampler. */
struct batch {
    PyObject *plans, *names, *readings;
    StackBuilder *builder;
    int cpu;
    unsigned long long lost, throttles;
    Py_buffer host_ids; /* By the id in our pid namespace. If it is empty, ids stay as they are. */
    struct plan plan;
    struct sample sample;
    uint64_t stack[MAX_STACK_WORDS];
    int stack_size;
    Pause *pause;
    PyObject *capturer, *waiting;
    unsigned long long output;
    PyObject *captured; /* the sample's capture by BPF, or NULL */
    uint64_t wrapped[65536 / 8]; /* a record that goes round the ring's end */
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

static uint32_t host_id(const struct batch *batch, uint32_t id)
{
    const uint32_t *table = batch->host_ids.buf;

    return id < batch->host_ids.len / sizeof id ? table[id] : id;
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

/* A task's counters are its own on each CPU. The steps of the samples that are kept add up to a count. */
static bool accumulate(struct batch *batch, bool is_kept)
{
    const struct plan *plan = &batch->plan;
    uint64_t now[MAX_COUNTERS], before[MAX_COUNTERS] = {0};
    uint64_t *totals = (uint64_t *)PyByteArray_AS_STRING(plan->totals);
    size_t size = plan->counters * sizeof *now;
    PyObject *key = Py_BuildValue("IK", plan->per_thread ? batch->sample.tid : 0, batch->sample.id);
    PyObject *last = key ? PyDict_GetItem(batch->readings, key) : NULL;

    if (last && PyBytes_Check(last) && (size_t)PyBytes_GET_SIZE(last) == size)
        memcpy(before, PyBytes_AS_STRING(last), size);
    for (int i = 0; i < plan->counters; i++) {
        now[i] = batch->sample.readings[(i + 1) * plan->words_per_counter];
        if (is_kept)
            totals[i] += now[i] >= before[i] ? now[i] - before[i] : now[i];
    }
    PyObject *reading = key ? PyBytes_FromStringAndSize((char *)now, size) : NULL;
    bool stored = reading && PyDict_SetItem(batch->readings, key, reading) == 0;
    Py_XDECREF(key);
    Py_XDECREF(reading);
    return stored;
}

static bool find_plan(struct batch *batch, uint64_t kernel_id)
{
    struct plan *plan = &batch->plan;
    PyObject *id = PyLong_FromUnsignedLongLong(kernel_id);
    PyObject *found = id ? PyObject_GetItem(batch->plans, id) : NULL;
    bool parsed = found && PyArg_ParseTuple(found, "HKKiippyYOOpO", &plan->event_id, &plan->sample_type,
                                            &plan->period, &plan->counters, &plan->words_per_counter,
                                            &plan->per_thread, &plan->is_mixed, &plan->steps, &plan->totals,
                                            &plan->filter, &plan->pauser, &plan->is_paused, &plan->on_copy);

    Py_XDECREF(id);
    Py_XDECREF(found); /* `plans` keeps it alive. */
    if (parsed && (plan->counters > MAX_COUNTERS || PyByteArray_GET_SIZE(plan->totals) != 8 * plan->counters))
        return PyErr_SetString(PyExc_ValueError, "the plan's totals do not fit its counters"), false;
    return parsed && (plan->pauser == Py_None || pausing_of(plan->pauser));
}

/* 1 if the sample passes its filter, 0 if not, or -1 with an exception set. */
static int passes(struct batch *batch)
{
    const struct sample *sample = &batch->sample;
    char name[NAME_SIZE + 1] = {0};

    if (batch->plan.filter == Py_None)
        return 1;
    if (!put_name(name, batch->names, sample))
        return -1;
    return sample_passes(batch->plan.filter, (struct value[FIELDS]){
        [FIELD_IP] = value_number(CODE_U64, sample->ip),
        [FIELD_PID] = value_number(CODE_S32, host_id(batch, sample->pid)),
        [FIELD_TID] = value_number(CODE_S32, host_id(batch, sample->tid)),
        [FIELD_PERIOD] = value_number(CODE_U64, sample->period),
        [FIELD_ADDR] = value_number(CODE_U64, sample->address),
        [FIELD_VPID] = value_number(CODE_S32, sample->pid),
        [FIELD_VTID] = value_number(CODE_S32, sample->tid),
        [FIELD_PROCNAME] = value_text(name, strlen(name)),
        [FIELD_CPU] = value_number(CODE_U32, batch->cpu),
    });
}

/* Fill in what the thread was doing in user space. False, with an exception set, on failure. */
static bool user_side(struct batch *batch, Capture *capture)
{
    const struct sample *sample = &batch->sample;

    if (batch->capturer != Py_None) {
        Capture found = {.is_lost = true};
        PyObject *record = batch->captured;
        if (record && !read_capture(batch->capturer, PyBytes_AS_STRING(record), PyBytes_GET_SIZE(record), &found))
            return false;
        found.user.pid = sample->pid;
        found.time = sample->time;
        found.given = capture->given;
        found.given_count = capture->given_count;
        *capture = found;
        return true;
    }
    if (batch->pause) {
        *capture = batch->pause->capture;
        capture->time = sample->time;
        return true;
    }
    if (sample->register_abi == PERF_SAMPLE_REGS_ABI_64) {
        capture->user = sample->user;
    } else if (sample->register_abi == PERF_SAMPLE_REGS_ABI_32) {
        /* Only the kernel can follow a 32-bit program, by its frame pointers. */
        capture->given_count = sample->frame_count;
    }
    if (batch->plan.on_copy == Py_None || !capture->user.ip)
        return true;
    PyObject *is_missing = PyObject_CallFunction(batch->plan.on_copy, "II", sample->pid, sample->tid);
    if (is_missing == Py_True)
        capture->python_end = PYTHON_BROKEN;
    Py_XDECREF(is_missing);
    return is_missing;
}

static bool make_stack(struct batch *batch)
{
    const struct sample *sample = &batch->sample;
    StackBuilder *builder = batch->builder;
    Capture capture = {.user.pid = sample->pid, .time = sample->time, .given = sample->frames};

    if (batch->plan.is_mixed) {
        capture.given_count = sample->in_kernel;
        return user_side(batch, &capture) && (batch->stack_size = builder->build(builder, &capture, batch->stack)) >= 0;
    }
    batch->stack_size = sample->frame_count;
    memcpy(batch->stack, sample->frames, sample->frame_count * sizeof *sample->frames);
    return true;
}

/* Have the addresses named that the kernel found, where the trace holds them outside a built stack. */
static bool note_frames(struct batch *batch)
{
    const struct sample *sample = &batch->sample;
    bool is_named = batch->stack_size && batch->stack[0] == sample->ip;

    if (!is_named && batch->builder->note(batch->builder, sample->pid, sample->ip, sample->time, false) < 0)
        return false;
    if (batch->plan.is_mixed && !strchr(batch->plan.steps, USER_STACK))
        return true;
    for (uint32_t i = 0; i < sample->frame_count; i++) {
        bool is_return = i && i != sample->in_kernel;
        if (batch->builder->note(batch->builder, sample->pid, sample->frames[i], sample->time, is_return) < 0)
            return false;
    }
    return true;
}

static char *put_event(struct batch *batch, char *start)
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

/* A capture comes just before its sample, unless another sample interrupts the two. */
static bool take_output(struct batch *batch, const struct perf_event_header *record)
{
    const struct capture_head *head = (const void *)((const char *)record + OUTPUT_HEADER);
    Py_ssize_t size = Py_MAX(record->size - OUTPUT_HEADER, 0);

    if (size && head->type == RECORD_DEFINITION)
        return take_definition(batch->capturer, head, size);
    PyObject *capture = PyBytes_FromStringAndSize((const char *)head, size);
    bool is_kept = capture && PyList_Append(batch->waiting, capture) == 0;
    Py_XDECREF(capture);
    return is_kept && PyList_SetSlice(batch->waiting, 0, PyList_GET_SIZE(batch->waiting) - MOST_NESTED, NULL) == 0;
}

static bool claim_capture(struct batch *batch)
{
    Py_ssize_t last = PyList_GET_SIZE(batch->waiting) - 1;

    Py_CLEAR(batch->captured);
    if (!batch->plan.is_mixed || last < 0)
        return true;
    batch->captured = Py_NewRef(PyList_GET_ITEM(batch->waiting, last));
    return PyList_SetSlice(batch->waiting, last, last + 1, NULL) == 0;
}

/* Returns the end of the event, which is `start` if there is none, or NULL with an exception set. */
static char *convert_sample(struct batch *batch, const struct perf_event_header *record, char *start)
{
    struct sample *sample = &batch->sample;

    /* The builder reads the side band, which brings the threads' names up to date too. */
    if (!find_plan(batch, *(const uint64_t *)(record + 1)) || !read_sample(sample, &batch->plan, record) ||
        !claim_capture(batch) || batch->builder->catch_up(batch->builder, sample->time) < 0)
        return NULL;
    Pausing *pausing = batch->plan.pauser == Py_None ? NULL : pausing_of(batch->plan.pauser);
    /* A followed thread still has the event that it inherited, but its own stands for its time in user mode. */
    bool is_double = pausing && !batch->plan.is_paused && sample->in_user_mode &&
                     pausing_covers(pausing, sample->tid, sample->time);
    int is_kept = is_double ? 0 : passes(batch);
    if (is_kept < 0 || (batch->plan.counters && !accumulate(batch, is_kept)))
        return NULL;
    if (!is_kept)
        return start;
    batch->pause = NULL;
    if (pausing && batch->plan.is_paused) {
        Py_BEGIN_ALLOW_THREADS
        batch->pause = pausing_take(pausing, sample->tid, sample->time, &sample->user);
        Py_END_ALLOW_THREADS
    }
    bool is_made = make_stack(batch) && note_frames(batch);
    free(batch->pause);
    return is_made ? put_event(batch, start) : NULL;
}

static void copy_out(void *to, const struct perf_event_mmap_page *page, size_t size)
{
    const char *data = (const char *)page + page->data_offset;
    size_t start = page->data_tail & (page->data_size - 1), first = Py_MIN(size, page->data_size - start);

    memcpy(put(to, data + start, first), data, size - first);
}

/* Records are read where they lie, since most of a stack's copy is never looked at.
 * The kernel's rule: read the head before the data, and store the tail after. */
static PyObject *convert_ring(struct batch *batch, struct perf_event_mmap_page *page)
{
    PyObject *events = PyByteArray_FromStringAndSize(NULL, 0), *result = NULL;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE), held = head - page->data_tail;
    Py_ssize_t used = 0;

    while (events && page->data_tail != head) {
        size_t start = page->data_tail & (page->data_size - 1);
        const struct perf_event_header *record = (void *)((char *)page + page->data_offset + start);
        if (record->size < 2 * sizeof *record || record->size > head - page->data_tail) {
            PyErr_SetString(PyExc_ValueError, "a record overruns the ring");
            goto end;
        }
        if (start + record->size > page->data_size) {
            copy_out(batch->wrapped, page, record->size);
            record = (void *)batch->wrapped;
        }
        if (record->type == PERF_RECORD_LOST) {
            batch->lost += ((const uint64_t *)record)[2];
            if (PyList_SetSlice(batch->waiting, 0, PY_SSIZE_T_MAX, NULL) < 0)
                goto end;
        } else if (record->type == PERF_RECORD_THROTTLE) {
            batch->throttles++;
        } else if (record->type == PERF_RECORD_SAMPLE && ((const uint64_t *)record)[1] == batch->output) {
            if (!take_output(batch, record))
                goto end;
        } else if (record->type == PERF_RECORD_SAMPLE) {
            if (used + MAX_EVENT > PyByteArray_GET_SIZE(events) && PyByteArray_Resize(events, 2 * used + MAX_EVENT) < 0)
                goto end;
            char *past = convert_sample(batch, record, PyByteArray_AS_STRING(events) + used);
            if (!past)
                goto end;
            used = past - PyByteArray_AS_STRING(events);
        }
        __atomic_store_n(&page->data_tail, page->data_tail + record->size, __ATOMIC_RELEASE);
    }
    if (events)
        result = Py_BuildValue("y#KKK", PyByteArray_AS_STRING(events), used, batch->lost, batch->throttles,
                               (unsigned long long)held);
end:
    Py_XDECREF(events);
    return result;
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct batch *batch = PyMem_Malloc(sizeof *batch);
    PyObject *builder, *result = NULL;
    Py_buffer ring;

    if (!batch)
        return PyErr_NoMemory();
    if (PyArg_ParseTuple(args, "w*iKO!OO!Oy*OKO!", &ring, &batch->cpu, &batch->lost, &PyDict_Type, &batch->plans,
                         &batch->names, &PyDict_Type, &batch->readings, &builder, &batch->host_ids,
                         &batch->capturer, &batch->output, &PyList_Type, &batch->waiting)) {
        batch->captured = NULL;
        batch->throttles = 0;
        if ((batch->builder = stack_builder_of(builder)))
            result = convert_ring(batch, ring.buf);
        Py_XDECREF(batch->captured);
        PyBuffer_Release(&ring);
        PyBuffer_Release(&batch->host_ids);
    }
    PyMem_Free(batch);
    return result;
}

static PyObject *take(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer ring;

    if (!PyArg_ParseTuple(args, "w*", &ring))
        return NULL;
    struct perf_event_mmap_page *page = ring.buf;
    uint64_t head = __atomic_load_n(&page->data_head, __ATOMIC_ACQUIRE);
    PyObject *records = PyBytes_FromStringAndSize(NULL, head - page->data_tail);

    if (records) {
        copy_out(PyBytes_AS_STRING(records), page, PyBytes_GET_SIZE(records));
        __atomic_store_n(&page->data_tail, head, __ATOMIC_RELEASE);
    }
    PyBuffer_Release(&ring);
    return records;
}

static PyMethodDef methods[] = {
    {"compile_filter", compile_filter, METH_O, NULL},
    {"convert", convert, METH_VARARGS, NULL},
    {"take", take, METH_VARARGS, NULL},
    {0},
};

static int add_type(PyObject *module)
{
    return module_add_type(module, &pauser_spec, NULL);
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, add_type}, ISOLATED_MODULE_SLOTS};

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
