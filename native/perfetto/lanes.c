/* Put slices on tracks so that they nest, as Perfetto requires. */
#include "wire.h"

static const char *const LANE_NAMES[] = {"spans", "calls", "syscalls", "asyncio", "garbage collection"};

/* In the order in which they are shown. */
static const struct {
    int reason;
    const char *name;
} REASON_NAMES[] = {{LOST, "lost"}, {OVERLAPPED, "overlapped"}, {SHARED, "shared-cpu"}, {UNFINISHED, "unfinished"},
                    {UNREAD, "unread"}, {UNSEEN, "unseen-switch"}};

Lane *lane_of(Drawing *self, Owner *owner, LaneKind kind)
{
    if (!owner->lanes[kind]) {
        owner->lanes[kind] = allocate(self, sizeof(Lane));
        *owner->lanes[kind] = (Lane){.owner = owner, .kind = kind};
    }
    return owner->lanes[kind];
}

static uint64_t named_track(Drawing *self, uint64_t parent, LaneKind kind, const char *suffix)
{
    char name[64];
    size_t size = snprintf(name, sizeof name, "%s%s", LANE_NAMES[kind], suffix);
    return write_track(self, parent, &(Value){.text = name, .size = size});
}

uint64_t lane_track(Drawing *self, Lane *lane)
{
    Owner *owner = lane->owner;
    if (!owner->track)
        owner->track = write_track(self, owner->parent, &owner->name);
    if (!lane->track)
        lane->track = lane->kind == self->main_lane ? owner->track : named_track(self, owner->track, lane->kind, "");
    return lane->track;
}

static uint64_t extra_track(Drawing *self, Lane *lane, int64_t begin, int64_t end)
{
    ExtraTrack *extra = lane->extras;
    if (extra && extra->free_since <= begin) {
        lane->extras = extra->next;
    } else {
        extra = allocate(self, sizeof(ExtraTrack));
        extra->track = named_track(self, lane_track(self, lane), lane->kind, ", overlapping");
    }
    extra->next = NULL;
    extra->free_since = end;
    *(lane->extras ? &lane->last_extra->next : &lane->extras) = extra;
    lane->last_extra = extra;
    return extra->track;
}

Slice *slice_begin(Drawing *self, Thread *thread, Lane *lane, const uint64_t *counts)
{
    Slice *slice = self->free_slices;
    if (slice) {
        self->free_slices = slice->below;
    } else {
        slice = allocate(self, sizeof(Slice) + self->counter_count * sizeof *counts);
        slice->next_made = self->all_slices;
        self->all_slices = slice;
    }
    /* A slice is written after the slices inside it. If both began at the same time, Perfetto would nest them the
     * wrong way round, so the inner one begins 1 ns later. */
    int64_t time = self->time;
    if (lane->top && time <= lane->top->begin)
        time = lane->top->begin + (lane->top->begin < INT64_MAX);
    slice->begin = Py_MAX(time, lane->last_end);
    slice->below = lane->top;
    slice->lane = lane;
    slice->thread = thread;
    slice->is_early = self->is_early;
    slice->is_overlapping = false;
    slice->fields.used = 0;
    for (int i = 0; i < self->counter_count; i++)
        slice->counts[i] = counts[i];
    lane->owner->open_spans += lane->kind == SPANS;
    return lane->top = slice;
}

static void put_reasons(Drawing *self, Buffer *fields, unsigned reasons)
{
    char text[128], *end = text;
    for (size_t i = 0; i < sizeof REASON_NAMES / sizeof *REASON_NAMES; i++)
        if (reasons & BIT(REASON_NAMES[i].reason))
            end = stpcpy(stpcpy(end, end == text ? "" : ", "), REASON_NAMES[i].name);
    put_text_argument(self, fields, self->inexact_key, &(Value){.text = text, .size = end - text});
}

static void write_slice(Drawing *self, Slice *slice, int64_t end)
{
    Lane *lane = slice->lane;
    end = Py_MAX(end, slice->begin);
    if (!slice->is_overlapping)
        lane->last_end = end = Py_MAX(end, lane->last_end);
    uint64_t track = slice->is_overlapping ? extra_track(self, lane, slice->begin, end) : lane_track(self, lane);
    write_track_event(self, TYPE_BEGIN, track, slice->begin, &slice->fields);
    write_track_event(self, TYPE_END, track, end, NULL);
}

void slice_end(Drawing *self, Slice *slice, int64_t time, const uint64_t *counts, uint64_t unread, unsigned reasons)
{
    Lane *lane = slice->lane;
    if (!slice->is_overlapping) {
        for (Slice *inner = lane->top; inner != slice; inner = inner->below)
            inner->is_overlapping = true;
        lane->top = slice->below;
    }
    lane->owner->open_spans -= lane->kind == SPANS;
    if (!self->is_early) {
        reasons |= slice->is_early ? BIT(UNFINISHED) : 0;
        for (int i = 0; i < self->counter_count && !(reasons & BIT(UNFINISHED)); i++)
            if (counts[i] != slice->counts[i] || !(unread & BIT(i)))
                put_number_argument(self, &slice->fields, self->counter_keys[i], counts[i] - slice->counts[i]);
        if (reasons)
            put_reasons(self, &slice->fields, reasons);
        write_slice(self, slice, time);
    }
    slice->below = self->free_slices;
    self->free_slices = slice;
}
