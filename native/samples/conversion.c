/* Turn the samples in a perf ring into trace events. */
#include "conversion.h"

#include "callchain.h"
#include "pauser.h"
#include "perf_ring.h"
#include "selection.h"
#include "trace_event.h"

/* Add to the plan's totals what the counters have counted since the thread's previous sample on this CPU.
 * If the sample is not kept, that amount is left out. */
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
                                            &plan->filter, &plan->pauser, &plan->is_paused, &plan->on_missed_pause);

    Py_XDECREF(id);
    Py_XDECREF(found); /* `plans` keeps it alive. */
    if (parsed && (plan->counters > MAX_COUNTERS || PyByteArray_GET_SIZE(plan->totals) != 8 * plan->counters)) {
        PyErr_SetString(PyExc_ValueError, "the plan's totals do not fit its counters");
        return false;
    }
    return parsed && (plan->pauser == Py_None || pausing_of(plan->pauser));
}

/* Returns 1 if the sample passes its filter, 0 if not, or -1 with an exception set. */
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

/* Returns the end of the event, which is `start` if there is none, or NULL with an exception set. */
static char *convert_sample(struct batch *batch, const struct perf_event_header *record, char *start)
{
    struct sample *sample = &batch->sample;

    /* `catch_up` reads the side band, which also brings the threads' names up to date. */
    if (!find_plan(batch, *(const uint64_t *)(record + 1)) || !read_sample(sample, &batch->plan, record) ||
        !claim_capture(batch) || batch->builder->catch_up(batch->builder, sample->time) < 0)
        return NULL;
    Pausing *pausing = batch->plan.pauser == Py_None ? NULL : pausing_of(batch->plan.pauser);
    /* A followed thread has two timers: the one that it inherited, and its own. In user mode only its own counts. */
    bool is_duplicate = pausing && !batch->plan.is_paused && sample->in_user_mode &&
                        pausing_covers(pausing, sample->tid, sample->time);
    int is_kept = is_duplicate ? 0 : passes(batch);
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
    bool is_made = make_callchain(batch);
    free(batch->pause);
    return is_made ? put_event(batch, start) : NULL;
}

/* Records are read in place, because most of a stack's copy is never looked at.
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
            if (!take_bpf_output(batch, record))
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

PyObject *convert_samples(PyObject *Py_UNUSED(module), PyObject *args)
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
