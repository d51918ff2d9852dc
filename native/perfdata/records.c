/* Parse one of the kernel's records. */
#include "converter.h"

static int count_bits(uint64_t type, uint64_t mask)
{
    return __builtin_popcountll(type & mask);
}

/* Find a record's attr by its id. perf puts the id at the same place for every attr, so the first attr says where. */
static Parsed find_attr(const Converter *self, Record *record)
{
    const Attr *first = self->attrs[0];
    uint64_t type = first->sample_type;
    bool is_sample = record->type == PERF_RECORD_SAMPLE, has_identifier = type & PERF_SAMPLE_IDENTIFIER;
    record->attr = 0;
    if (self->attr_count == 1 || (!is_sample && !first->has_trailer))
        return PARSED;
    if (!has_identifier && !(type & PERF_SAMPLE_ID))
        return is_sample ? UNKNOWN_ID : PARSED;
    Bytes in = record->body;
    if (is_sample) {
        uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        take(&in, has_identifier ? 0 : count_bits(type, before), 8);
    } else {
        size_t after = has_identifier ? 0 : count_bits(type, PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU);
        take(&in, in.end - in.at - 8 * (after + 1), 1);
    }
    uint64_t id = take64(&in);
    const uint64_t *index = pair_find(&self->attrs_by_id, id, 0);
    if (index)
        record->attr = *index;
    /* The records that perf synthesizes have the id 0. */
    return in.is_short ? MALFORMED : index || !id || !is_sample ? PARSED : UNKNOWN_ID;
}

/* With `sample_id_all`, a record that is not a sample ends with some of a sample's fields. */
static Parsed parse_trailer(const Attr *attr, Record *record)
{
    uint64_t type = attr->has_trailer ? attr->sample_type : 0;
    size_t size = 8 * count_bits(type, PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                                           PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER);
    Bytes in = record->body;
    take(&in, in.end - in.at - size, 1);
    if (type & PERF_SAMPLE_TID)
        record->pid = take32(&in), record->tid = take32(&in);
    if (type & PERF_SAMPLE_TIME)
        record->time = take64(&in);
    take(&in, count_bits(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID), 8);
    if (type & PERF_SAMPLE_CPU)
        record->cpu = take32(&in);
    return in.is_short ? MALFORMED : PARSED;
}

static int times_in(uint64_t format)
{
    return count_bits(format, PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING);
}

static void take_readings(uint64_t format, Bytes *in, Record *record)
{
    size_t size = 1 + count_bits(format, PERF_FORMAT_ID | FORMAT_LOST);
    if (format & PERF_FORMAT_GROUP) {
        record->reading_count = take64(in);
        take(in, times_in(format), 8);
    } else {
        record->reading_count = 1;
        size += times_in(format);
    }
    record->readings = take_part(in, record->reading_count, 8 * size);
}

uint64_t take_reading(const Attr *attr, Bytes *in, uint64_t *id)
{
    uint64_t format = attr->read_format, value = take64(in);
    take(in, format & PERF_FORMAT_GROUP ? 0 : times_in(format), 8);
    *id = format & PERF_FORMAT_ID ? take64(in) : 0;
    take(in, count_bits(format, FORMAT_LOST), 8);
    return value;
}

static inline void take_extra(Record *record, Bytes *in, bool is_there)
{
    if (is_there)
        record->extras[record->extra_count++] = take64(in);
}

/* Parse the fields that follow the call chain. */
static void parse_sample_end(const Attr *attr, Bytes *in, Record *record)
{
    uint64_t type = attr->sample_type;
    if (type & PERF_SAMPLE_RAW)
        record->raw = take_part(in, take32(in), 1);
    if (type & PERF_SAMPLE_BRANCH_STACK) {
        uint64_t count = take64(in);
        take(in, count_bits(attr->branch_type, BRANCH_HW_INDEX), 8);
        record->branches = take_part(in, count, 24);
        take(in, attr->branch_type & BRANCH_COUNTERS ? count : 0, 8);
    }
    if ((type & PERF_SAMPLE_REGS_USER) && (record->register_abi = take64(in)))
        record->registers = take_part(in, count_bits(attr->user_registers, UINT64_MAX), 8);
    uint64_t size = type & PERF_SAMPLE_STACK_USER ? take64(in) : 0;
    if (size) {
        Bytes all = take_part(in, size, 1);
        record->stack = take_part(&all, take64(in), 1);
        in->is_short |= all.is_short;
    }
    take_extra(record, in, type & (PERF_SAMPLE_WEIGHT | SAMPLE_WEIGHT_STRUCT));
    if (type & SAMPLE_WEIGHT_STRUCT)
        record->extras[record->extra_count - 1] &= UINT32_MAX;
    take_extra(record, in, type & PERF_SAMPLE_DATA_SRC);
    take_extra(record, in, type & PERF_SAMPLE_TRANSACTION);
    if ((type & PERF_SAMPLE_REGS_INTR) && take64(in))
        take(in, count_bits(attr->interrupt_registers, UINT64_MAX), 8);
    take_extra(record, in, type & PERF_SAMPLE_PHYS_ADDR);
    take_extra(record, in, type & SAMPLE_CGROUP);
    take_extra(record, in, type & SAMPLE_DATA_PAGE_SIZE);
    take_extra(record, in, type & SAMPLE_CODE_PAGE_SIZE);
    if (type & SAMPLE_AUX)
        take(in, take64(in), 1);
}

static Parsed parse_sample(const Attr *attr, Record *record, bool only_time)
{
    uint64_t type = attr->sample_type;
    Bytes in = record->body;
    take(&in, !!(type & PERF_SAMPLE_IDENTIFIER), 8);
    record->ip = type & PERF_SAMPLE_IP ? take64(&in) : 0;
    if (type & PERF_SAMPLE_TID)
        record->pid = take32(&in), record->tid = take32(&in);
    if (type & PERF_SAMPLE_TIME)
        record->time = take64(&in);
    if (only_time)
        return in.is_short ? MALFORMED : PARSED;
    record->extra_count = record->reading_count = record->register_abi = 0;
    record->readings = record->chain = record->raw = record->branches = record->registers = record->stack =
        take_part(&in, 0, 0);
    take_extra(record, &in, type & PERF_SAMPLE_ADDR);
    take(&in, !!(type & PERF_SAMPLE_ID) + !!(type & PERF_SAMPLE_STREAM_ID), 8);
    if (type & PERF_SAMPLE_CPU)
        record->cpu = take32(&in), take32(&in);
    record->period = type & PERF_SAMPLE_PERIOD ? take64(&in) : attr->period;
    if (type & PERF_SAMPLE_READ)
        take_readings(attr->read_format, &in, record);
    if (type & PERF_SAMPLE_CALLCHAIN)
        record->chain = take_part(&in, take64(&in), 8);
    parse_sample_end(attr, &in, record);
    return in.is_short ? MALFORMED : PARSED;
}

Parsed parse_record(const Converter *self, const uint8_t *start, Record *record, bool only_time)
{
    Bytes header = {start, start + 8, self->is_swapped, false};
    record->type = take32(&header);
    record->misc = take16(&header);
    record->body = (Bytes){start + 8, start + take16(&header), self->is_swapped, false};
    record->time = 0;
    record->pid = record->tid = -1;
    record->cpu = NO_CPU;
    Parsed parsed = self->attr_count ? find_attr(self, record) : UNKNOWN_ID;
    if (parsed != PARSED)
        return parsed;
    const Attr *attr = self->attrs[record->attr];
    if (record->type != PERF_RECORD_SAMPLE) {
        parsed = parse_trailer(attr, record);
        if (record->time == UINT64_MAX) /* perf writes this for a record that has no time. */
            record->time = 0;
    } else {
        parsed = parse_sample(attr, record, only_time);
    }
    record->cpu = Py_MIN(record->cpu, (uint32_t)NO_CPU);
    return record->time >> 62 ? MALFORMED : parsed;
}
