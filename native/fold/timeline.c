/* Keep the timeline in a bounded number of intervals.
 *
 * An *interval* is what one *lane*, a thread or a CPU, counted between two times. Its tag is a state or a node of the
 * tree. At first each delta is an interval. Time is divided into buckets, and when a table is full they get wider.
 * Intervals are joined if they have the same lane and tag, begin in the same bucket, and end in the same bucket.
 * Sums stay exact, and only their times get coarser. analysis/timeline.py reads the same layout.
 */
#include "timeline.h"
#include "map.h"
#include "memory.h"

enum { WIDEST_SHIFT = 63, FIRST_SIZE = 256 };

typedef struct {
    uint64_t lane, tag;
    int64_t begin, end;
    uint64_t inexact;   /* a mask of measures */
    uint64_t counted;   /* in the table of rates, a mask of the measures that were read, even if they did not move */
    uint64_t calls;     /* how many began */
    uint64_t amounts[]; /* by measure */
} Interval;

static inline size_t interval_size(const Fold *fold)
{
    return sizeof(Interval) + fold->measures * sizeof(uint64_t);
}

static inline Interval *interval_at(const Fold *fold, const Intervals *table, size_t at)
{
    return (Interval *)(table->bytes + at * interval_size(fold));
}

/* The hash slot for an interval. It holds 1 plus the index of the interval to join it with, or 0 if there is none. */
static inline uint32_t *slot_of(const Fold *fold, const Intervals *table, const Interval *key)
{
    int shift = table->shift;
    int64_t begin = key->begin >> shift, end = key->end >> shift;
    for (size_t at = mix(mix(key->lane << 32 ^ key->tag, begin), end);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot)
            return slot;
        const Interval *known = interval_at(fold, table, *slot - 1);
        if (known->tag == key->tag && known->lane == key->lane && known->begin >> shift == begin &&
            known->end >> shift == end)
            return slot;
    }
}

/* The table must have room. The interval may lie in the table's unused part, and `amounts` may be NULL. */
static inline void put(const Fold *fold, Intervals *table, const Interval *more, const uint64_t *amounts)
{
    uint32_t *slot = slot_of(fold, table, more);
    if (!*slot) {
        Interval *fresh = interval_at(fold, table, table->used);
        *slot = ++table->used;
        memmove(fresh, more, sizeof *more);
        fresh->amounts[ELAPSED] = 0;
        for (int m = TIME; m < fold->measures; m++)
            fresh->amounts[m] = amounts ? amounts[m] : 0;
        return;
    }
    Interval *known = interval_at(fold, table, *slot - 1);
    known->begin = Py_MIN(known->begin, more->begin);
    known->end = Py_MAX(known->end, more->end);
    known->inexact |= more->inexact;
    known->counted |= more->counted;
    known->calls += more->calls;
    for (int m = TIME; amounts && m < fold->measures; m++)
        known->amounts[m] += amounts[m];
}

static void rehash(const Fold *fold, Intervals *table)
{
    size_t count = table->used;
    table->used = 0;
    memset(table->slots, 0, table->slot_count * sizeof *table->slots);
    for (size_t at = 0; at < count; at++) {
        const Interval *interval = interval_at(fold, table, at);
        put(fold, table, interval, interval->amounts);
    }
}

static void grow(Fold *fold, Intervals *table, size_t size)
{
    char *larger = allocate(fold, size * interval_size(fold));
    if (table->used)
        memcpy(larger, table->bytes, table->used * interval_size(fold));
    release(fold, table->bytes);
    release(fold, table->slots);
    table->bytes = larger;
    table->size = size;
    for (table->slot_count = 1; table->slot_count < 2 * size;)
        table->slot_count *= 2;
    table->slots = allocate(fold, table->slot_count * sizeof *table->slots);
    rehash(fold, table);
}

/* With more lanes and tags than `buckets`, no width is enough, and the table grows past that. */
static void make_room(Fold *fold, Intervals *table)
{
    size_t most = fold->buckets, enough = table->size - table->size / 4;
    if (table->size < most) {
        grow(fold, table, Py_MIN(Py_MAX(4 * table->size, (size_t)FIRST_SIZE), most));
        return;
    }
    uint64_t length = time_between(fold->first, fold->now);
    /* With far more buckets than intervals, almost none would be joined, so those widths are not tried. */
    while (length >> table->shift > 16 * most)
        table->shift++;
    /* Buckets wider than the trace so far would join nothing more, and later events would lose detail. */
    while (table->used > enough && table->shift < WIDEST_SHIFT && length >> table->shift) {
        table->shift++;
        rehash(fold, table);
    }
    if (table->used > enough)
        grow(fold, table, 2 * table->size);
}

static inline void add(Fold *fold, int which, Interval *interval, const uint64_t *amounts)
{
    Intervals *table = &fold->intervals[which];
    if (unlikely(table->used == table->size))
        make_room(fold, table);
    interval->begin = Py_MIN(Py_MAX(interval->begin, fold->first), interval->end);
    put(fold, table, interval, amounts);
}

static inline uint64_t lane_of(Fold *fold, uint64_t *lane)
{
    return *lane ? *lane : (*lane = ++fold->lane_count);
}

static void add_rates(Fold *fold, uint64_t *lane, const Delta *delta, uint64_t time)
{
    uint64_t amounts[MAX_MEASURES];
    amounts[TIME] = time;
    for (int m = FIRST_COUNTER; m < fold->measures; m++)
        amounts[m] = delta->of[m];
    Interval interval = {
        lane_of(fold, lane), 0, delta->begin, delta->end, delta->marks.any, .counted = delta->counted, .calls = 1};
    add(fold, RATE_TABLE, &interval, amounts);
}

void timeline_charge_cpu(Fold *fold, Cpu *cpu, const Delta *delta)
{
    add_rates(fold, &cpu->lane, delta, 0);
}

void timeline_charge_thread(Fold *fold, Thread *thread, const Delta *delta)
{
    const Frame *top = innermost_frame(thread);
    if (thread->is_in_scope && thread->tid != 0)
        add_rates(fold, &thread->lane, delta, top ? delta->of[TIME] : 0);
    if (!top || !top->row || !fold->wants_tree)
        return;
    /* A system call's time began before its thread came back to a CPU. */
    int64_t begin = Py_MIN(delta->begin, (int64_t)((uint64_t)delta->end - delta->of[TIME]));
    Interval interval = {
        lane_of(fold, &thread->lane), top->node->index, begin, delta->end, .inexact = delta->marks.any};
    add(fold, STACK_TABLE, &interval, delta->of);
}

void timeline_add_sample(Fold *fold, Thread *thread, const Node *node, const Delta *weights)
{
    Interval interval = {
        lane_of(fold, &thread->lane), node->index, weights->begin, weights->end, weights->marks.any, .calls = 1};
    add(fold, STACK_TABLE, &interval, weights->of);
}

void timeline_add_frame(Fold *fold, const Frame *frame, uint64_t calls, uint64_t inexact)
{
    if (fold->wants_tree && frame->node->row == frame->row) {
        uint64_t lane = lane_of(fold, &owner_of(frame->stack)->lane);
        Interval interval = {lane, frame->node->index, frame->began, fold->now, inexact, .calls = calls};
        add(fold, STACK_TABLE, &interval, NULL);
    }
}

void timeline_add_state(Fold *fold, uint64_t *lane, int state, int64_t begin, int64_t end)
{
    uint64_t amounts[MAX_MEASURES];
    memset(amounts, 0, fold->measures * sizeof *amounts);
    if ((amounts[TIME] = time_between(begin, end)))
        add(fold, STATE_TABLE, &(Interval){lane_of(fold, lane), state, .begin = begin, .end = end}, amounts);
}

void timeline_renumber(Fold *fold, const size_t *new_index)
{
    Intervals *table = &fold->intervals[STACK_TABLE];
    for (size_t at = 0; at < table->used; at++)
        interval_at(fold, table, at)->tag = new_index[interval_at(fold, table, at)->tag];
    if (table->used)
        rehash(fold, table);
}

static PyObject *bytes_of(const Fold *fold, const Intervals *table)
{
    return PyBytes_FromStringAndSize(table->bytes, table->used * interval_size(fold));
}

PyObject *timeline_result(const Fold *fold)
{
    const Intervals *tables = fold->intervals;
    return Py_BuildValue("NNN", bytes_of(fold, &tables[RATE_TABLE]), bytes_of(fold, &tables[STATE_TABLE]),
                         bytes_of(fold, &tables[STACK_TABLE]));
}

static PyObject *coarsened(Fold *fold, const Py_buffer *given, size_t most)
{
    if (setjmp(fold->escape))
        return PyErr_NoMemory();
    Intervals *table = &fold->intervals[0];
    size_t count = given->len / interval_size(fold);
    grow(fold, table, count + 1);
    if (count)
        memcpy(table->bytes, given->buf, count * interval_size(fold));
    table->used = count;
    for (rehash(fold, table); table->used > most && table->shift < WIDEST_SHIFT; rehash(fold, table))
        table->shift++;
    return bytes_of(fold, table);
}

PyObject *coarsen(PyObject *Py_UNUSED(module), PyObject *args)
{
    Fold fold = {0};
    Py_buffer given;
    Py_ssize_t most;
    unsigned short measures;
    if (!PyArg_ParseTuple(args, "y*Hn", &given, &measures, &most))
        return NULL;
    fold.measures = Py_MAX(measures, FIRST_COUNTER);
    PyObject *result = coarsened(&fold, &given, most);
    release_all(&fold);
    PyBuffer_Release(&given);
    return result;
}
