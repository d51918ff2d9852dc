/* Write a sample as an event, with the fields that trace/perfdata/classes.py declares. */
#include "converter.h"

static size_t size_of(Bytes bytes)
{
    return bytes.end - bytes.at;
}

/* The attr of a group's member. If the readings have no ids, the members' attrs are taken to follow each other. */
static uint32_t attr_of_reading(const Converter *self, const Record *record, uint64_t id, uint32_t position)
{
    const uint64_t *index = id ? pair_find(&self->attrs_by_id, id, 0) : NULL;
    return index ? *index : id ? UINT32_MAX : record->attr + position;
}

static int read_description(Attr *attr, PyObject *description)
{
    PyObject *fields, *unwinder;
    int has_stack;
    if (!PyArg_ParseTuple(description, "O!pO(iiii)", &PyTuple_Type, &fields, &has_stack, &unwinder, &attr->ip_register,
                          &attr->sp_register, &attr->fp_register, &attr->lr_register))
        return -1;
    free(attr->fields);
    if (!(attr->fields = calloc(PyTuple_GET_SIZE(fields) + 1, sizeof(RawField))))
        return no_memory();
    for (attr->field_count = 0; attr->field_count < PyTuple_GET_SIZE(fields); attr->field_count++) {
        RawField *field = &attr->fields[attr->field_count];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(fields, attr->field_count), "IIII", &field->place, &field->offset,
                              &field->size, &field->element))
            return -1;
    }
    if (unwinder != Py_None && !(attr->unwinder = unwinder_of(unwinder)))
        return -1;
    Py_XINCREF(attr->unwinder);
    attr->has_stack = has_stack;
    attr->is_described = true;
    return 0;
}

/* An attr's first sample shows which counters its group has. Tell Python, which then decides the class's fields. */
static int describe(Converter *self, Attr *attr, const Record *record)
{
    PyObject *counters = PyList_New(0);
    Bytes readings = record->readings;
    attr->counter_count = 0;
    for (uint64_t i = 0, id; counters && i < record->reading_count && attr->counter_count < MAX_COUNTERS; i++) {
        take_reading(attr, &readings, &id);
        uint32_t member = attr_of_reading(self, record, id, i);
        if (member == record->attr || member >= self->attr_count)
            continue;
        PyObject *number = PyLong_FromLong(attr->counters[attr->counter_count++] = member);
        if (!number || PyList_Append(counters, number) < 0)
            Py_CLEAR(counters);
        Py_XDECREF(number);
    }
    attr->shows_cpu = !self->has_cpus && (attr->sample_type & PERF_SAMPLE_CPU);
    PyObject *description =
        counters ? PyObject_CallMethod(self->owner, "describe", "INi", record->attr, counters, attr->shows_cpu) : NULL;
    int result = description ? read_description(attr, description) : -1;
    Py_XDECREF(description);
    return result;
}

/* Our counters are cumulative, so add each member's increase to a total for this stream and class. As in perf, the
 * increase of the sampled event itself is the period. */
static int read_counters(Converter *self, const Stream *stream, const Record *record, uint64_t *values,
                         uint64_t *period)
{
    const Attr *attr = self->attrs[record->attr];
    Bytes readings = record->readings;
    memset(values, 0xFF, attr->counter_count * sizeof *values);
    for (uint64_t i = 0, slot = 0, id; i < record->reading_count; i++) {
        uint64_t value = take_reading(attr, &readings, &id);
        uint32_t member = attr_of_reading(self, record, id, i);
        uint64_t thread = attr->counts_by_thread ? (uint32_t)record->tid : 0;
        uint64_t *last = id ? pair_add(&self->readings, id, thread)
                            : pair_add(&self->readings, member, thread | (uint64_t)(record->cpu + 1) << 32);
        if (!last)
            return no_memory();
        /* A smaller value means that a new thread has an old thread's id. */
        uint64_t step = value >= *last ? value - *last : value;
        *last = value;
        if (member == record->attr) {
            *period = step;
        } else if (slot < attr->counter_count && attr->counters[slot] == member) {
            uint64_t *total = pair_add(&self->totals, stream->index, (uint64_t)record->attr << 32 | slot);
            if (!total)
                return no_memory();
            values[slot++] = *total += step;
        }
    }
    return 0;
}

static uint64_t user_register(const Attr *attr, const Record *record, int number)
{
    if (number < 0 || number > 63 || !(attr->user_registers >> number & 1))
        return 0;
    Bytes in = record->registers;
    take(&in, __builtin_popcountll(attr->user_registers & (((uint64_t)1 << number) - 1)), 8);
    return take64(&in);
}

static uint8_t *put_unwound(const Attr *attr, const Record *record, uint8_t *out, bool *is_whole)
{
    uint64_t addresses[MAX_UNWOUND], sp = user_register(attr, record, attr->sp_register);
    StackCopy copy = {
        .pid = record->pid,
        .ip = user_register(attr, record, attr->ip_register),
        .sp = sp,
        .fp = user_register(attr, record, attr->fp_register),
        .lr = user_register(attr, record, attr->lr_register),
        .address = sp,
        .bytes = record->stack.at,
        .size = size_of(record->stack),
    };
    int count = attr->unwinder->unwind(attr->unwinder, &copy, addresses, MAX_UNWOUND, is_whole);
    return count < 0 ? NULL : mempcpy(out, addresses, count * sizeof *addresses);
}

/* Write the kernel's call chain without its context markers. If that has no user frames, they come from the branch
 * stack or from unwinding the copy of the stack. */
static uint8_t *put_stack(Converter *self, const Attr *attr, const Record *record, uint8_t *out)
{
    uint8_t *length = out;
    out += sizeof(uint32_t);
    bool has_user_frames = false, uses_branches = attr->calls_are_branches && size_of(record->branches);
    bool is_user = false;
    for (Bytes chain = record->chain; chain.at < chain.end && !(uses_branches && has_user_frames);) {
        uint64_t address = take64(&chain);
        if (address >= (uint64_t)PERF_CONTEXT_MAX) {
            is_user = address == (uint64_t)PERF_CONTEXT_USER;
        } else {
            PUT(out, uint64_t, address);
            has_user_frames |= is_user;
        }
    }
    /* Add 1 to each address, so that it points past the start of the call, as a return address does. */
    for (Bytes branches = record->branches; uses_branches && branches.at < branches.end; take(&branches, 2, 8))
        PUT(out, uint64_t, take64(&branches) + 1);
    bool is_whole = !record->register_abi || has_user_frames, has_copy = attr->sample_type & PERF_SAMPLE_STACK_USER;
    if (has_copy && !is_whole && attr->unwinder && record->register_abi == PERF_SAMPLE_REGS_ABI_64 &&
        !(out = put_unwound(attr, record, out, &is_whole)))
        return NULL;
    uint32_t count = (out - length) / sizeof(uint64_t);
    memcpy(length, &count, sizeof count);
    if (note_addresses(self, record, length + sizeof count, count) < 0)
        return NULL;
    if (has_copy) {
        *out++ = !is_whole; /* the field `stack_cut` */
        self->cut_stacks += !is_whole;
    }
    return out;
}

static uint8_t *put_branches(const Record *record, uint8_t *out)
{
    for (int column = 0; column < 2; column++) {
        PUT(out, uint32_t, size_of(record->branches) / 24);
        for (Bytes in = record->branches; in.at < in.end; take(&in, 2 - column, 8)) {
            take(&in, column, 8);
            PUT(out, uint64_t, take64(&in));
        }
    }
    return out;
}

static Bytes locate(const RawField *field, Bytes raw)
{
    Bytes in = raw;
    take(&in, field->offset, 1);
    uint64_t size = field->place == TAIL ? size_of(in) : field->size;
    if (field->place == DATA_LOC || field->place == REL_LOC) {
        uint32_t where = take32(&in);
        if (field->place == DATA_LOC)
            in.at = raw.at;
        take(&in, where & 0xFFFF, 1);
        size = where >> 16;
    }
    Bytes found = take_part(&in, size, 1);
    found.is_short = in.is_short;
    return found;
}

static uint8_t *put_raw_field(const RawField *field, Bytes in, uint8_t *out)
{
    size_t size = size_of(in), element = field->element;
    if (!element) {
        out = mempcpy(out, in.at, strnlen((const char *)in.at, size));
        *out++ = 0;
        return out;
    }
    size -= size % element;
    if (field->place != FIXED)
        PUT(out, uint32_t, size / element);
    if (!in.is_swapped)
        return mempcpy(out, in.at, size);
    for (size_t i = 0; i < size; i++)
        *out++ = in.at[i - i % element + element - 1 - i % element];
    return out;
}

int write_sample(Converter *self, const Record *record)
{
    Attr *attr = self->attrs[record->attr];
    Stream *stream = stream_for(self, record->cpu, record->time);
    if (!stream || (!attr->is_described && describe(self, attr, record) < 0))
        return -1;
    size_t most = 256 + size_of(record->chain) + 2 * size_of(record->branches) +
                  8 * (attr->counter_count + (attr->unwinder ? MAX_UNWOUND : 0));
    for (uint32_t i = 0; i < attr->field_count; i++) {
        Bytes field = locate(&attr->fields[i], record->raw);
        most += size_of(field) + sizeof(uint32_t);
        if (field.is_short || most > 1 << 18)
            return self->malformed++, 0;
    }
    uint64_t counters[MAX_COUNTERS], period = record->period;
    if ((record->reading_count || attr->counter_count) && read_counters(self, stream, record, counters, &period) < 0)
        return -1;
    uint8_t *out = begin_event(self, stream, FIRST_ATTR_CLASS + record->attr, record, most);
    if (!out || note_addresses(self, record, (const uint8_t *)&record->ip, 1) < 0)
        return -1;
    if (attr->shows_cpu)
        PUT(out, uint32_t, record->cpu);
    out = mempcpy(out, counters, attr->counter_count * sizeof *counters);
    PUT(out, uint64_t, record->ip);
    PUT(out, int32_t, record->pid);
    PUT(out, int32_t, record->tid);
    PUT(out, uint64_t, period);
    if (attr->has_stack && !(out = put_stack(self, attr, record, out)))
        return -1;
    out = mempcpy(out, record->extras, record->extra_count * sizeof *record->extras);
    if (attr->sample_type & PERF_SAMPLE_BRANCH_STACK)
        out = put_branches(record, out);
    for (uint32_t i = 0; i < attr->field_count; i++)
        out = put_raw_field(&attr->fields[i], locate(&attr->fields[i], record->raw), out);
    self->samples++;
    self->guests += (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) >= PERF_RECORD_MISC_GUEST_KERNEL;
    return end_event(self, stream, out);
}
