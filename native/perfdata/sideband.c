/* Handle each record, once the queue has put it in time order. */
#include "converter.h"

static int set_name(Converter *self, uint32_t tid, const void *text, size_t size)
{
    char copy[NAME_SIZE] = {0};
    memcpy(copy, text, strnlen(text, Py_MIN(size, (size_t)NAME_SIZE)));
    char *name = pair_add(&self->names, tid, 0);
    if (!name)
        return no_memory();
    memcpy(name, copy, NAME_SIZE);
    return 0;
}

/* Records that change mappings are rare, so Python can handle them. */
static int pass_to_python(Converter *self, const Record *record)
{
    Bytes in = record->body;
    if (note_remapping(self, take32(&in)) < 0)
        return -1;
    PyObject *result = PyObject_CallMethod(self->owner, "follow", "IIKy#", record->type, (unsigned)record->misc,
                                           (unsigned long long)record->time, record->body.at,
                                           (Py_ssize_t)(record->body.end - record->body.at));
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static int handle_comm(Converter *self, const Record *record, Bytes *in)
{
    take32(in);
    uint32_t tid = take32(in);
    if (in->is_short)
        return 0;
    if (set_name(self, tid, in->at, in->end - in->at) < 0)
        return -1;
    return record->misc & PERF_RECORD_MISC_COMM_EXEC ? pass_to_python(self, record) : 0;
}

static int handle_fork(Converter *self, const Record *record, Bytes *in)
{
    uint32_t pid = take32(in), parent = take32(in), tid = take32(in), parent_tid = take32(in);
    if (in->is_short)
        return 0;
    const char *name = pair_find(&self->names, parent_tid, 0);
    if (set_name(self, tid, name ? name : "", name ? NAME_SIZE : 0) < 0)
        return -1;
    return pid == parent ? 0 : pass_to_python(self, record);
}

static int write_switch(Converter *self, const Record *record, Bytes *in)
{
    bool has_other = record->type == PERF_RECORD_SWITCH_CPU_WIDE;
    Stream *stream = stream_for(self, record->cpu, record->time);
    uint16_t class = has_other ? CPU_SWITCH_CLASS : SWITCH_CLASS;
    self->switch_classes |= 1 << class;
    uint8_t *out = stream ? begin_event(self, stream, class, record, 18) : NULL;
    if (!out)
        return -1;
    PUT(out, int32_t, record->pid);
    PUT(out, int32_t, record->tid);
    *out++ = !!(record->misc & PERF_RECORD_MISC_SWITCH_OUT);
    *out++ = !!(record->misc & MISC_SWITCH_OUT_PREEMPT);
    for (int i = 0; has_other && i < 2; i++)
        PUT(out, uint32_t, take32(in));
    return end_event(self, stream, out);
}

static int handle_loss(Converter *self, const Record *record, Bytes *in)
{
    bool is_of_buffer = record->type == PERF_RECORD_LOST;
    take(in, is_of_buffer, 8);
    uint64_t count = take64(in);
    in->is_short |= count >> 48;
    if (in->is_short || (!is_of_buffer && (record->misc & MISC_DROPPED_BY_FILTER)))
        return 0;
    /* When it stops, perf adds each event's own count of lost samples, with no time. These counts include the losses
     * that the buffers have reported, so they are kept apart. */
    if (!is_of_buffer && !record->time)
        return self->lost_by_counters += count, 0;
    self->lost += is_of_buffer ? count : 0;
    return write_loss(self, record->cpu, record->time ? record->time : self->now, count);
}

static int handle_record(Converter *self, const Record *record, Bytes *in)
{
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        return write_sample(self, record);
    case PERF_RECORD_COMM:
        return handle_comm(self, record, in);
    case PERF_RECORD_FORK:
        return handle_fork(self, record, in);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
    case RECORD_KSYMBOL:
        return pass_to_python(self, record);
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        return write_switch(self, record, in);
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        return handle_loss(self, record, in);
    case PERF_RECORD_THROTTLE:
        self->throttles++;
    }
    return 0;
}

int deliver(Converter *self, const uint8_t *start)
{
    Record record;
    if (parse_record(self, start, &record, false) != PARSED)
        return self->malformed++, 0;
    self->now = Py_MAX(self->now, record.time);
    Bytes in = record.body;
    int result = handle_record(self, &record, &in);
    self->malformed += in.is_short;
    return result;
}
