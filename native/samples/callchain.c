/* Give a sample its `callchain`, from a capture by BPF, a paused thread or the kernel's copy of the stack. */
#include "callchain.h"

#include "captures.h"

#define OUTPUT_HEADER 24 /* Before what BPF wrote come the record's header, the event's id, a size and padding. */
#define MAX_WAITING 4    /* how deeply samples can interrupt each other on one CPU */

/* A capture comes just before its sample in the ring, unless another sample interrupts between the two. */
bool take_bpf_output(struct batch *batch, const struct perf_event_header *record)
{
    const struct capture_head *head = (const void *)((const char *)record + OUTPUT_HEADER);
    Py_ssize_t size = Py_MAX(record->size - OUTPUT_HEADER, 0);

    if (size && head->type == RECORD_DEFINITION)
        return take_definition(batch->capturer, head, size);
    PyObject *capture = PyBytes_FromStringAndSize((const char *)head, size);
    bool is_kept = capture && PyList_Append(batch->waiting, capture) == 0;
    Py_XDECREF(capture);
    return is_kept && PyList_SetSlice(batch->waiting, 0, PyList_GET_SIZE(batch->waiting) - MAX_WAITING, NULL) == 0;
}

bool claim_capture(struct batch *batch)
{
    Py_ssize_t last = PyList_GET_SIZE(batch->waiting) - 1;

    Py_CLEAR(batch->captured);
    if (!batch->plan.is_mixed || last < 0)
        return true;
    batch->captured = Py_NewRef(PyList_GET_ITEM(batch->waiting, last));
    return PyList_SetSlice(batch->waiting, last, last + 1, NULL) == 0;
}

/* Fill in what the thread was doing in user space. Returns false, with an exception set, on failure. */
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
    if (!capture->user.ip)
        return true;
    if (batch->plan.pauser == Py_None) {
        capture->python_end = PYTHON_NOT_READ;
        return true;
    }
    PyObject *is_missing = PyObject_CallFunction(batch->plan.on_missed_pause, "II", sample->pid, sample->tid);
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

/* The builder names the addresses in a stack that it built. This has the sample's other addresses named too. */
static bool note_frames(struct batch *batch)
{
    const struct sample *sample = &batch->sample;
    bool is_named = batch->stack_size && batch->stack[0] == sample->ip;

    if (!is_named && batch->builder->note(batch->builder, sample->pid, sample->ip, sample->time, false) < 0)
        return false;
    if (batch->plan.is_mixed && !strchr(batch->plan.steps, USER_STACK_STEP))
        return true;
    for (uint32_t i = 0; i < sample->frame_count; i++) {
        bool is_return = i && i != sample->in_kernel;
        if (batch->builder->note(batch->builder, sample->pid, sample->frames[i], sample->time, is_return) < 0)
            return false;
    }
    return true;
}

bool make_callchain(struct batch *batch)
{
    return make_stack(batch) && note_frames(batch);
}
