/* What each thread and CPU did when, in a bounded number of stretches of time.
 *
 * At first each delta is a stretch. When a table is full, its buckets widen, and the stretches of one lane and tag
 * that begin in one bucket and end in one bucket become one. Sums stay exact, and only their times get coarser.
 * analysis/timeline.py reads the same layout.
 */
#include "charge.h"
#include "map.h"

enum { WIDEST_SHIFT = 63, FIRST_SIZE = 256 };

typedef struct {
    uint64_t lane, tag;
    int64_t begin, end;
    uint64_t inexact;   /* a mask of measures */
    uint64_t counted;   /* in the table of rates, a mask of the measures that were read, even if they did not move */
    uint64_t calls;     /* how many began */
    uint64_t amounts[]; /* by measure */
} Stretch;

static inline size_t stretch_size(const Fold *fold)
{
    return sizeof(Stretch) + fold->measures * sizeof(uint64_t);
}

static inline Stretch *stretch_at(const Fold *fold, const Stretches *table, size_t at)
{
    return (Stretch *)(table->bytes + at * stretch_size(fold));
}

/* The slot that has, or would have, the place plus one of the stretch that this one is part of. */
static inline uint32_t *slot_of(const Fold *fold, const Stretches *table, const Stretch *key)
{
    int shift = table->shift;
    int64_t begin = key->begin >> shift, end = key->end >> shift;
    for (size_t at = mix(mix(key->lane << 32 ^ key->tag, begin), end);; at++) {
        uint32_t *slot = &table->slots[at & (table->slot_count - 1)];
        if (!*slot)
            return slot;
        const Stretch *known = stretch_at(fold, table, *slot - 1);
        if (known->tag == key->tag && known->lane == key->lane && known->begin >> shift == begin &&
            known->end >> shift == end)
            return slot;
    }
}

/* The table has room. The stretch may lie in the table's unused part, and `amounts` may be NULL. */
static inline void put(const Fold *fold, Stretches *table, const Stretch *more, const uint64_t *amounts)
{
    uint32_t *slot = slot_of(fold, table, more);
    if (!*slot) {
        Stretch *fresh = stretch_at(fold, table, table->used);
        *slot = ++table->used;
        memmove(fresh, more, sizeof *more);
        fresh->amounts[ELAPSED] = 0;
        for (int m = TIME; m < fold->measures; m++)
            fresh->amounts[m] = amounts ? amounts[m] : 0;
        return;
    }
    Stretch *known = stretch_at(fold, table, *slot - 1);
    known->begin = Py_MIN(known->begin, more->begin);
    known->end = Py_MAX(known->end, more->end);
    known->inexact |= more->inexact;
    known->counted |= more->counted;
    known->calls += more->calls;
    for (int m = TIME; amounts && m < fold->measures; m++)
        known->amounts[m] += amounts[m];
}

static void refile(const Fold *fold, Stretches *table)
{
    size_t count = table->used;
    table->used = 0;
    memset(table->slots, 0, table->slot_count * sizeof *table->slots);
    for (size_t at = 0; at < count; at++) {
        const Stretch *stretch = stretch_at(fold, table, at);
        put(fold, table, stretch, stretch->amounts);
    }
}

static void grow(Fold *fold, Stretches *table, size_t size)
{
    char *larger = allocate(fold, size * stretch_size(fold));
    if (table->used)
        memcpy(larger, table->bytes, table->used * stretch_size(fold));
    release(fold, table->bytes);
    release(fold, table->slots);
    table->bytes = larger;
    table->size = size;
    for (table->slot_count = 1; table->slot_count < 2 * size;)
        table->slot_count *= 2;
    table->slots = allocate(fold, table->slot_count * sizeof *table->slots);
    refile(fold, table);
}

/* With more lanes and tags than `buckets`, no width is enough, and the table grows past that. */
static void make_room(Fold *fold, Stretches *table)
{
    size_t most = fold->buckets, enough = table->size - table->size / 4;
    if (table->size < most) {
        grow(fold, table, Py_MIN(Py_MAX(4 * table->size, (size_t)FIRST_SIZE), most));
        return;
    }
    uint64_t length = time_between(fold->first, fold->now);
    /* Buckets that are far more than the stretches would join almost none. */
    while (length >> table->shift > 16 * most)
        table->shift++;
    /* Past the trace's length, wider buckets would only cost detail in what is still to come. */
    while (table->used > enough && table->shift < WIDEST_SHIFT && length >> table->shift) {
        table->shift++;
        refile(fold, table);
    }
    if (table->used > enough)
        grow(fold, table, 2 * table->size);
}

static inline void add(Fold *fold, int which, Stretch *stretch, const uint64_t *amounts)
{
    Stretches *table = &fold->stretches[which];
    if (unlikely(table->used == table->size))
        make_room(fold, table);
    stretch->begin = Py_MIN(Py_MAX(stretch->begin, fold->first), stretch->end);
    put(fold, table, stretch, amounts);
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
    Stretch stretch = {
        lane_of(fold, lane), 0, delta->begin, delta->end, delta->doubts.any, .counted = delta->counted, .calls = 1};
    add(fold, RATE_TABLE, &stretch, amounts);
}

void timeline_charge_cpu(Fold *fold, Cpu *cpu, const Delta *delta)
{
    add_rates(fold, &cpu->lane, delta, 0);
}

void timeline_charge_thread(Fold *fold, Thread *thread, const Delta *delta)
{
    const Frame *top = top_of(thread->task) ? top_of(thread->task) : thread_top(thread);
    if (thread->is_in_scope && thread->tid != 0)
        add_rates(fold, &thread->lane, delta, top ? delta->of[TIME] : 0);
    if (!top || !top->row || !fold->wants_tree)
        return;
    /* A system call's time began before its thread came back to a CPU. */
    int64_t begin = Py_MIN(delta->begin, (int64_t)((uint64_t)delta->end - delta->of[TIME]));
    Stretch stretch = {lane_of(fold, &thread->lane), top->node->index, begin, delta->end, .inexact = delta->doubts.any};
    add(fold, STACK_TABLE, &stretch, delta->of);
}

void timeline_add_sample(Fold *fold, Thread *thread, const Node *node, const Delta *weights)
{
    Stretch stretch = {
        lane_of(fold, &thread->lane), node->index, weights->begin, weights->end, weights->doubts.any, .calls = 1};
    add(fold, STACK_TABLE, &stretch, weights->of);
}

void timeline_mark_frame(Fold *fold, const Frame *frame, uint64_t calls, uint64_t inexact)
{
    if (fold->wants_tree && frame->node->row == frame->row) {
        uint64_t lane = lane_of(fold, &owner_of(frame->strand)->lane);
        Stretch stretch = {lane, frame->node->index, frame->began, fold->now, inexact, .calls = calls};
        add(fold, STACK_TABLE, &stretch, NULL);
    }
}

void timeline_add_state(Fold *fold, uint64_t *lane, int state, int64_t begin, int64_t end)
{
    uint64_t amounts[MAX_MEASURES];
    memset(amounts, 0, fold->measures * sizeof *amounts);
    if ((amounts[TIME] = time_between(begin, end)))
        add(fold, STATE_TABLE, &(Stretch){lane_of(fold, lane), state, .begin = begin, .end = end}, amounts);
}

void timeline_renumber(Fold *fold, const size_t *new_index)
{
    Stretches *table = &fold->stretches[STACK_TABLE];
    for (size_t at = 0; at < table->used; at++)
        stretch_at(fold, table, at)->tag = new_index[stretch_at(fold, table, at)->tag];
    if (table->used)
        refile(fold, table);
}

static PyObject *bytes_of(const Fold *fold, const Stretches *table)
{
    return PyBytes_FromStringAndSize(table->bytes, table->used * stretch_size(fold));
}

PyObject *timeline_result(const Fold *fold)
{
    const Stretches *tables = fold->stretches;
    return Py_BuildValue("NNN", bytes_of(fold, &tables[RATE_TABLE]), bytes_of(fold, &tables[STATE_TABLE]),
                         bytes_of(fold, &tables[STACK_TABLE]));
}

static PyObject *coarsened(Fold *fold, const Py_buffer *given, size_t most)
{
    if (setjmp(fold->escape))
        return PyErr_NoMemory();
    Stretches *table = &fold->stretches[0];
    size_t count = given->len / stretch_size(fold);
    grow(fold, table, count + 1);
    if (count)
        memcpy(table->bytes, given->buf, count * stretch_size(fold));
    table->used = count;
    for (refile(fold, table); table->used > most && table->shift < WIDEST_SHIFT; refile(fold, table))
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
