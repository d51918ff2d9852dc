/* Convert perf's records to packets of our own layout, in time order.
 *
 * A function that returns an int returns 0, or -1 with an exception set. An attr is a perf_event_attr: one of the
 * events that perf recorded.
 */
#pragma once
#include <linux/perf_event.h>

#include "busy.h"
#include "pair_table.h"
#include "unwinding.h"

/* Older kernel headers lack these. */
enum {
    SAMPLE_AUX = 1 << 20,
    SAMPLE_CGROUP = 1 << 21,
    SAMPLE_DATA_PAGE_SIZE = 1 << 22,
    SAMPLE_CODE_PAGE_SIZE = 1 << 23,
    SAMPLE_WEIGHT_STRUCT = 1 << 24,
    FORMAT_LOST = 1 << 4,
    BRANCH_HW_INDEX = 1 << 17,
    BRANCH_COUNTERS = 1 << 19,
    MISC_SWITCH_OUT_PREEMPT = 1 << 14,
    MISC_DROPPED_BY_FILTER = 1 << 15,
    RECORD_KSYMBOL = 17,
    RECORD_FIRST_OF_TOOL = 64,
    RECORD_FINISHED_ROUND = 68,
};

enum { NAME_SIZE = 16, MAX_COUNTERS = 64, MAX_UNWOUND = 1024 };
enum { MAX_CPUS = 8192, NO_CPU = MAX_CPUS, STREAMS_PER_CPU = 8 };
/* The ids of the event classes. The two kinds of context switch come first, then a class for each attr. */
enum { SWITCH_CLASS, CPU_SWITCH_CLASS, FIRST_ATTR_CLASS };

/* Bytes that are being read. A read past the end gives zeros, and sets `is_short`. */
typedef struct {
    const uint8_t *at, *end;
    bool is_swapped, is_short;
} Bytes;

/* Move past `count` items of `size` bytes. Returns the first of them, or NULL if there are not that many. */
static inline const uint8_t *take(Bytes *in, uint64_t count, size_t size)
{
    const uint8_t *start = in->at;
    if (count > UINT16_MAX || count * size > (size_t)(in->end - in->at))
        return in->is_short = true, in->at = in->end, NULL;
    in->at += count * size;
    return start;
}

#define DEFINE_TAKE(bits)                                                \
    static inline uint##bits##_t take##bits(Bytes *in)                   \
    {                                                                    \
        uint##bits##_t value;                                            \
        const uint8_t *start = take(in, 1, sizeof value);                \
        if (!start)                                                      \
            return 0;                                                    \
        memcpy(&value, start, sizeof value);                             \
        return in->is_swapped ? __builtin_bswap##bits(value) : value;    \
    }
DEFINE_TAKE(16)
DEFINE_TAKE(32)
DEFINE_TAKE(64)

/* The same as `take`, but it returns the items as Bytes of their own. */
static inline Bytes take_part(Bytes *in, uint64_t count, size_t size)
{
    const uint8_t *start = take(in, count, size);
    return (Bytes){start ? start : in->end, in->at, in->is_swapped, false};
}

/* One field of a tracepoint's record. trace/perfdata/tracepoints.py has the same numbers for `place`. */
typedef struct {
    enum { FIXED, DATA_LOC, REL_LOC, TAIL } place;
    uint32_t offset, size;
    uint32_t element; /* an item's size; 0 for a string */
} RawField;

typedef struct {
    uint64_t sample_type, read_format, branch_type, user_registers, interrupt_registers, period;
    int has_trailer, counts_by_thread, calls_are_branches;

    /* The members below are set at the attr's first sample. */
    bool is_described, has_stack, shows_cpu;
    uint32_t counter_count, field_count;
    uint32_t counters[MAX_COUNTERS]; /* the attrs of the other members of its group */
    RawField *fields;
    int ip_register, sp_register, fp_register, lr_register; /* perf's numbers, or -1 */
    Unwinder *unwinder;
} Attr;

/* A parsed record. Only a sample has the members after `cpu`. */
typedef struct {
    uint32_t type, attr;
    uint16_t misc;
    Bytes body;
    uint64_t time;
    int32_t pid, tid;
    uint32_t cpu;

    uint64_t ip, period, extras[8];
    uint32_t extra_count;
    uint64_t reading_count, register_abi;
    Bytes readings, chain, raw, branches, registers, stack;
} Record;

typedef struct {
    uint8_t *bytes;
    size_t size, capacity;
} Buffer;

typedef struct {
    uint64_t time, offset;
} Queued;

/* Records that wait for older ones from other CPUs. */
typedef struct {
    Buffer records, entries, spare_records, spare_entries;
    uint64_t newest, round_limit;
} Queue;

typedef struct {
    int fd;
    uint32_t cpu, index;
    Buffer packet;
    uint64_t first, last, lost, sequence;
} Stream;

typedef struct {
    PyObject_HEAD
    atomic_bool is_busy;
    PyObject *owner; /* the Conversion of trace/perfdata/conversion.py, borrowed for one call */
    int is_swapped, has_cpus; /* `has_cpus` is -1 until the first stream begins. */
    Attr **attrs;
    uint32_t attr_count;
    PairTable attrs_by_id, names, readings, totals, streams_by_cpu;
    /* `hits` lists the sampled addresses. A process gets a new generation whenever its mappings change, and an
     * address is listed once in each generation. */
    PairTable generations, seen;
    Buffer hits;
    Queue queue;
    Stream **streams;
    uint32_t stream_count;
    unsigned switch_classes; /* a bit for each class of context switch that was written */
    uint64_t now, samples, lost, lost_by_counters, unknown, malformed, guests, cut_stacks, throttles;
} Converter;

static inline int no_memory(void)
{
    return PyErr_NoMemory(), -1;
}

/* Make room for more bytes. Returns where they go, or NULL with an exception set. */
static inline uint8_t *reserve(Buffer *self, size_t more)
{
    if (self->size + more >= self->capacity) {
        size_t capacity = (self->size + more) * 3 / 2 + 64;
        uint8_t *bytes = realloc(self->bytes, capacity);
        if (!bytes)
            return PyErr_NoMemory(), NULL;
        self->bytes = bytes, self->capacity = capacity;
    }
    return self->bytes + self->size;
}

/* records.c */
typedef enum { PARSED, UNKNOWN_ID, MALFORMED } Parsed;
Parsed parse_record(const Converter *, const uint8_t *start, Record *, bool only_time);
uint64_t take_reading(const Attr *, Bytes *readings, uint64_t *id);

/* queue.c */
int queue_add(Converter *, const uint8_t *record, size_t size, uint64_t time);
int queue_deliver(Converter *, uint64_t until);
void queue_free(Queue *);

/* sideband.c */
int deliver(Converter *, const uint8_t *record);

/* hits.c */
int note_addresses(Converter *, const Record *, const uint8_t *addresses, size_t count);
int note_remapping(Converter *, uint32_t pid);

/* sample.c */
int write_sample(Converter *, const Record *);

/* streams.c */
Stream *stream_for(Converter *, uint32_t cpu, uint64_t time);
/* Write an event's header and common context, with room for `size` more bytes. Returns where those go. */
uint8_t *begin_event(Converter *, Stream *, uint16_t class, const Record *, size_t size);
int end_event(Converter *, Stream *, const uint8_t *end);
int end_packet(Converter *, Stream *);
int write_loss(Converter *, uint32_t cpu, uint64_t time, uint64_t count);

#define PUT(out, type, value) (memcpy(out, &(type){value}, sizeof(type)), (out) += sizeof(type))
