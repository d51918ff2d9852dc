/* A thread's counters, less what the tracer's own work adds to them. */
#include "writer.h"

#define for_each_member(reader, group, member)                                                              \
    for (struct group *group = (reader)->groups; group < (reader)->groups + (reader)->group_count; group++) \
        for (struct member *member = group->members; member < group->members + group->size; member++)

/* NULL if the stream was closed meanwhile, or there is no memory. Without a reader, every counter is unread. */
struct lane *lane_open(Thread *thread, Stream *stream)
{
    struct excursion excursion;
    uint32_t count = stream->counter_count;
    PyObject *reader = NULL;
    bool entered = count && runtime_enter(thread, &excursion, false);

    if (entered && !stream->closed && !thread->lanes[stream->slot]) {
        PyObject *open_reader = Py_NewRef(stream->open_reader);
        reader = runtime_checked(thread, PyObject_CallNoArgs(open_reader));
        Py_DECREF(open_reader);
        if (reader && (reader == Py_None || ((Reader *)reader)->slots != count))
            Py_CLEAR(reader);
    }
    if (!stream->closed && !thread->lanes[stream->slot]) {
        struct lane *lane = thread->lanes[stream->slot] = calloc(1, sizeof *lane + count * sizeof *lane->counters);
        if (lane)
            lane->reader = (Reader *)Py_XNewRef(reader);
    }
    Py_XDECREF(reader);
    if (entered)
        runtime_leave(thread, &excursion);
    return stream->closed ? NULL : thread->lanes[stream->slot];
}

/* The reader keeps its clocks from going back, so it must learn how far they were taken without it. */
static void read_reader(struct lane *lane, uint64_t now, uint64_t *values)
{
    if (lane->steady_until) {
        for_each_member (lane->reader, group, member) {
            const struct tally *tally = &lane->counters[member->slot];

            if (member->way == WAY_CLOCK)
                member->value = tally->base + tally->bias + lane->last_read;
        }
        lane->steady_until = 0;
    }
    reader_read(lane->reader, now, values);
}

/* Note the heads that move whenever a counter other than a clock does. Returns false if there are no such. */
static bool watch_heads(struct lane *lane)
{
    static const __u64 still;
    Reader *reader = lane->reader;
    int count = 0;

    if (reader->has_gaps || reader_is_forked(reader))
        return false;
    for (int i = 0; i < WATCHED_HEADS; i++)
        lane->watched[i].head = &still;
    if (reader->switches)
        lane->watched[count++].head = &reader->switches->data_head;
    for_each_member (reader, group, member) {
        if (!group->mapped || member->adds || member->way == WAY_DIRECT)
            return false;
        if (member->way == WAY_RING && count == WATCHED_HEADS)
            return false;
        if (member->way == WAY_RING)
            lane->watched[count++].head = &member->page->data_head;
    }
    for (int i = 0; i < WATCHED_HEADS; i++)
        lane->watched[i].seen = *lane->watched[i].head;
    return true;
}

/* For how long the reader, just read, would only add the time that passes to its clocks. 0 if it would not. */
static uint64_t steady_until(struct lane *lane, uint64_t now)
{
    uint64_t until = UINT64_MAX;

    for_each_member (lane->reader, group, member) {
        if (group->needs_anchor && (!group->anchored || now < group->anchor_ns))
            return 0;
        if (member->way == WAY_CLOCK
            && member->value != group->anchor->values[member - group->members] + (now - group->anchor_ns))
            return 0;
        if (group->needs_anchor)
            until = Py_MIN(until, group->anchor_ns + group->anchor_life_ns);
        lane->counters[member->slot].clock_mask = member->way == WAY_CLOCK ? UINT64_MAX : 0;
    }
    return until;
}

void lane_read_anew(struct lane *lane, uint32_t count, uint64_t now)
{
    uint64_t values[MAX_CONTEXTS];

    if (!lane->reader) {
        while (count--)
            lane->counters[count].base = COUNTER_UNREAD;
        return;
    }
    bool watched = !lane->hushed && watch_heads(lane);
    if (!lane->hushed)
        read_reader(lane, now, values);
    lane->steady_until = watched ? steady_until(lane, now) : 0;
    for (uint32_t i = 0; i < count; i++) {
        struct tally *tally = &lane->counters[i];

        if (lane->hushed)
            values[i] = tally->before;
        if (values[i] == COUNTER_UNREAD)
            lane->steady_until = 0;
        else
            values[i] -= tally->bias;
        tally->base = values[i] - (now & tally->clock_mask);
    }
}

/* Until hush_end, the thread's counters stand still as far as the trace can tell. */
void hush_begin(Thread *thread)
{
    uint64_t values[MAX_CONTEXTS];

    if (thread->hushes++)
        return;
    for (int slot = 0; slot < stream_slots; slot++) {
        struct lane *lane = thread->lanes[slot];

        if (!lane || !lane->reader)
            continue;
        read_reader(lane, clock_now(), values);
        lane->hushed = true;
        for (uint32_t i = 0; i < lane->reader->slots; i++)
            lane->counters[i].before = values[i];
    }
}

void hush_end(Thread *thread)
{
    uint64_t values[MAX_CONTEXTS];

    if (--thread->hushes)
        return;
    for (int slot = 0; slot < stream_slots; slot++) {
        struct lane *lane = thread->lanes[slot];

        if (!lane || !lane->hushed)
            continue;
        read_reader(lane, clock_now(), values);
        lane->hushed = false;
        for (uint32_t i = 0; i < lane->reader->slots; i++)
            if (values[i] != COUNTER_UNREAD && values[i] > lane->counters[i].before)
                lane->counters[i].bias += values[i] - lane->counters[i].before;
    }
}
