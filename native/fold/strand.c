/* The stack of open frames of one thread or task.
 *
 * A delta goes to the self count of the top frame. A frame's total is what its strand spent while it was
 * open, and only the outermost frame of a row adds that to the row, so recursion counts once.
 * Frames need not close in order: a span may outlive the function that began it.
 */
#include "charge.h"
#include "distribution.h"
#include "map.h"
#include "waits.h"

static void frames_grow(Fold *fold, Frames *frames)
{
    size_t size = frames->size ? 2 * frames->size : 4;
    Frame **larger = allocate(fold, size * sizeof(Frame *));
    for (size_t at = 0; at < frames->used; at++)
        larger[at] = frames->at[at];
    release(fold, frames->at);
    frames->at = larger;
    frames->size = size;
}

static inline void frames_append(Fold *fold, Frames *frames, Frame *frame)
{
    if (unlikely(frames->used == frames->size))
        frames_grow(fold, frames);
    frames->at[frames->used++] = frame;
}

static inline void frames_remove(Frames *frames, size_t at)
{
    if (at < --frames->used)
        memmove(frames->at + at, frames->at + at + 1, (frames->used - at) * sizeof(Frame *));
}

static bool has_doubts(const Frame *frame, const Doubts *doubts)
{
    for (int reason = 0; reason < REASONS; reason++)
        if (doubts->of[reason] & ~frame->doubts.of[reason])
            return false;
    return true;
}

/* Mark a frame, if there is one, and all below it. */
void frame_doubt(Frame *frame, const Doubts *doubts)
{
    for (; frame && !has_doubts(frame, doubts); frame = frame->below)
        doubts_add(&frame->doubts, doubts);
}

void strand_doubt(Strand *strand, int reason)
{
    Doubts doubts = {0};
    doubt(&doubts, reason, UINT64_MAX);
    frame_doubt(top_of(strand), &doubts);
}

static inline void settle(const Fold *fold, Frame *frame)
{
    const uint64_t *spent = frame->strand->spent;
    uint64_t *settled = frame->sums + fold->width, *total = frame->is_outermost ? frame->row->total : NULL;
    for_each_quad (m, fold) {
        Quad now = QUAD_AT(spent, m), more = quad_minus(now, QUAD_AT(settled, m));
        QUAD_AT(settled, m) = now;
        quad_add(frame->sums, m, more);
        if (total)
            quad_add(total, m, more);
    }
    if (total)
        frame->row->call_events += frame->strand->call_events - frame->call_events;
    frame->call_events = frame->strand->call_events;
}

/* Whether this frame or one below it has the row. */
static bool has_row(const Frame *frame, const Row *row)
{
    while (frame && frame->row != row)
        frame = frame->below;
    return frame != NULL;
}

static inline bool is_outermost(const Frame *frame)
{
    const Row *row = frame->row;
    if (!row || row->open == 1)
        return row != NULL;
    return !has_row(frame->below, row) && !has_row(top_beneath(frame->strand), row);
}

static void set_outermost(const Fold *fold, Frame *frame, bool is_outermost)
{
    if (frame && frame->is_outermost != is_outermost) {
        settle(fold, frame);
        frame->is_outermost = is_outermost;
    }
}

/* The nearest frame above this one with the same row, or NULL. */
static Frame *next_of_row(const Frame *frame)
{
    Frame *next = frame->row->open > 1 ? frame->above : NULL;
    while (next && next->row != frame->row)
        next = next->above;
    return next;
}

void strand_rebase(Fold *fold, Strand *task, Strand *thread)
{
    task->beneath = thread;
    for (Frame *frame = top_of(task); frame; frame = frame->below)
        set_outermost(fold, frame, is_outermost(frame));
}

/* What a thread has run for others goes to those frames and rows that are not open in it, which now changes. */
static inline void before_change(Fold *fold, Strand *strand, const Frame *frame)
{
    if (unlikely(frame->cause || (frame->row && frame->row->causes)))
        served_flush(fold, owner_of(strand));
}

/* Put a frame right below `above`, or on top if that is NULL. */
static inline Py_ALWAYS_INLINE void enter(Fold *fold, Strand *strand, Frame *above, Frame *frame)
{
    before_change(fold, strand, frame);
    Frame **link = above ? &above->below : &strand->stack.top, *below = *link;
    Frame *parent = below ? below : top_beneath(strand);
    Node *caller = parent ? parent->node : fold->root;
    bool is_merged = fold->grouping != BY_NAME && parent && parent->row == frame->row;
    frame->node = is_merged || !fold->wants_tree ? caller : node_of(fold, caller, frame->row);
    frame->strand = strand;
    if (unlikely(frame->doubts.any || above))
        frame->doubts = above ? above->doubts : (Doubts){0};
    for_each_quad (m, fold)
        QUAD_AT(frame->sums + fold->width, m) = QUAD_AT(strand->spent, m);
    frame->call_events = strand->call_events;
    frame->above = above;
    frame->below = below;
    *link = frame;
    if (below)
        below->above = frame;
    strand->stack.used++;
    if (frame->row)
        frame->row->open++;
    frame->is_outermost = is_outermost(frame);
    if (unlikely(above) && frame->is_outermost)
        set_outermost(fold, next_of_row(frame), false);
}

/* The frame's own `above` and `below` still say where it was. */
static inline Py_ALWAYS_INLINE void leave(Fold *fold, Frame *frame)
{
    Stack *stack = &frame->strand->stack;
    before_change(fold, frame->strand, frame);
    if (unlikely(fold->waits))
        waits_leave(fold, frame);
    settle(fold, frame);
    if (unlikely(frame->above) && frame->is_outermost)
        set_outermost(fold, next_of_row(frame), true);
    *(frame->above ? &frame->above->below : &stack->top) = frame->below;
    if (frame->below)
        frame->below->above = frame->above;
    stack->used--;
    frame->left = fold->now;
    frame->unfit |= frame->doubts.of[UNREAD] | frame->doubts.of[UNSEEN];
    if (frame->row) {
        frame->row->open--;
        doubts_add(&frame->row->doubts, &frame->doubts);
    }
}

static inline Py_ALWAYS_INLINE void retire(Fold *fold, Frame *frame)
{
    if (unlikely(frame->serial <= fold->window.last_serial))
        window_cut(fold, frame);
    if (unlikely(fold->waits))
        waits_close(fold, frame);
    if (unlikely(frame->cause))
        cause_close(fold, frame);
    if (unlikely(fold->slices))
        slice_close(fold, frame);
    if (frame->is_call) {
        frame->sums[ELAPSED] = time_between(frame->began, frame->left);
        frame->row->counted |= BIT(ELAPSED);
        if (frame->began_outermost)
            frame->row->total[ELAPSED] += frame->sums[ELAPSED];
        bool is_unbroken = !frame->unfit && frame->sums[ELAPSED] == frame->sums[TIME];
        if (is_unbroken)
            distribution_add(fold, &frame->row->unbroken, frame->sums[TIME]);
        for (int m = is_unbroken ? FIRST_COUNTER : 0, measures = fold->measures; m < measures; m++)
            if (!(frame->unfit & BIT(m)))
                distribution_add(fold, &frame->row->per_call[m], frame->sums[m]);
    }
    frame->next_free = fold->free_frames;
    fold->free_frames = frame;
}

/* A frame with no row of its own is part of the one beneath it. */
Frame *strand_open(Fold *fold, Strand *strand, RowKind kind, Row *row, uint64_t identity, bool is_call)
{
    if (strand->stack.used >= MAX_STACK)
        strand_finish(fold, strand);
    Frame *frame = fold->free_frames;
    if (frame) {
        fold->free_frames = frame->next_free;
    } else {
        frame = allocate(fold, sizeof(Frame) + 2 * (fold->width + (fold->waits ? WAIT_KINDS : 0)) * sizeof(uint64_t));
        frame->next_made = fold->all_frames;
        fold->all_frames = frame;
    }
    Frame *parent = strand->stack.used ? top_of(strand) : top_beneath(strand);
    frame->row = row || !parent ? row : parent->row;
    frame->kind = kind;
    frame->identity = identity;
    frame->serial = ++fold->serial;
    frame->began = fold->now;
    frame->unfit = 0;
    frame->returns = RETURNS;
    for_each_quad (m, fold)
        QUAD_AT(frame->sums, m) = (Quad){0};
    enter(fold, strand, NULL, frame);
    frame->began_outermost = frame->is_outermost;
    /* The spans of one request all carry its route, and make one call. */
    frame->is_call = row && is_call && (fold->grouping == BY_NAME || frame->is_outermost);
    if (frame->is_call)
        row->calls++;
    frame->node->calls += frame->is_call && frame->node->row == row;
    if (unlikely(fold->buckets) && frame->is_call)
        timeline_mark_frame(fold, frame, 1, 0);
    if (kind == SPAN_ROW)
        frames_append(fold, &fold->unfiled, frame);
    if (unlikely(fold->waits))
        waits_open(fold, frame);
    if (unlikely(fold->listener))
        listener_open(fold, frame);
    if (unlikely(fold->slices)) {
        slice_open(fold, frame);
        if (strand->job || strand->origin)
            cause_open(fold, frame);
    }
    return frame;
}

/* Most spans end before the next one begins or ends, so they are filed by id only when one does not. */
Frame *span_of(Fold *fold, uint64_t process, uint64_t id)
{
    for (size_t at = 0; at < fold->unfiled.used; at++) {
        Frame *span = fold->unfiled.at[at];
        map_put(fold, &fold->spans_by_id, span->strand->process, span->identity, span);
    }
    fold->unfiled.used = 0;
    return map_get(&fold->spans_by_id, process, id);
}

void strand_close(Fold *fold, Frame *frame, bool is_finished)
{
    leave(fold, frame);
    if (unlikely(fold->listener))
        listener_close(fold, frame, is_finished);
    if (frame == newest_span(fold))
        fold->unfiled.used--;
    else if (frame->kind == SPAN_ROW && span_of(fold, frame->strand->process, frame->identity) == frame)
        map_remove(&fold->spans_by_id, frame->strand->process, frame->identity);
    if (!is_finished)
        frame->unfit = UINT64_MAX;
    if (!is_finished && frame->row) {
        doubt(&frame->row->doubts, UNFINISHED, UINT64_MAX);
        frame->node->inexact = UINT64_MAX;
        if (fold->buckets)
            timeline_mark_frame(fold, frame, 0, UINT64_MAX);
    }
    retire(fold, frame);
}

/* A generator that is never resumed has exact sums, but it is no whole call. */
static void abandon(Fold *fold, Strand *strand, size_t at)
{
    Frame *frame = strand->parked.at[at];
    frames_remove(&strand->parked, at);
    frame->unfit = UINT64_MAX;
    retire(fold, frame);
}

/* The spans that a frame yields inside stay open, and it comes back beneath them. */
void strand_park(Fold *fold, Frame *frame)
{
    Strand *strand = frame->strand;
    leave(fold, frame);
    if (unlikely(fold->listener))
        listener_close(fold, frame, true);
    frame->first_held = frame->above ? frame->above->serial : 0;
    frame->last_held = frame->above ? top_of(strand)->serial : 0;
    if (strand->parked.used >= MAX_PARKED)
        abandon(fold, strand, 0);
    frames_append(fold, &strand->parked, frame);
}

bool strand_resume(Fold *fold, Strand *strand, uint64_t identity)
{
    for (size_t parked = strand->parked.used; parked--;) {
        Frame *frame = strand->parked.at[parked];
        if (frame->identity != identity)
            continue;
        frames_remove(&strand->parked, parked);
        Frame *above = NULL;
        for (Frame *span = top_of(strand); span; above = span, span = span->below)
            if (span->kind != SPAN_ROW || span->serial < frame->first_held || span->serial > frame->last_held)
                break;
        enter(fold, strand, above, frame);
        if (unlikely(fold->listener))
            listener_open(fold, frame);
        return true;
    }
    return false;
}

void strand_finish(Fold *fold, Strand *strand)
{
    while (strand->stack.used)
        strand_close(fold, top_of(strand), false);
    while (strand->parked.used)
        abandon(fold, strand, strand->parked.used - 1);
}
