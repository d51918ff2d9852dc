/* The stack of open frames of one thread or task.
 *
 * A delta goes to the self count of the top frame. A frame's total is what its strand spent while it was
 * open, and only the outermost frame of a row adds that to the row, so recursion counts once.
 * Frames need not close in order: a span may outlive the function that began it.
 */
#include "charge.h"
#include "distribution.h"
#include "map.h"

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

static inline void frames_insert(Fold *fold, Frames *frames, size_t at, Frame *frame)
{
    if (unlikely(frames->used == frames->size))
        frames_grow(fold, frames);
    if (at < frames->used)
        memmove(frames->at + at + 1, frames->at + at, (frames->used - at) * sizeof(Frame *));
    frames->at[at] = frame;
    frames->used++;
}

static inline void frames_remove(Frames *frames, size_t at)
{
    if (at < --frames->used)
        memmove(frames->at + at, frames->at + at + 1, (frames->used - at) * sizeof(Frame *));
}

void strand_doubt(Strand *strand, int reason)
{
    if (strand->stack.used)
        doubt(&top_of(strand)->doubts, reason, UINT64_MAX);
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
}

static bool has_row(const Strand *strand, size_t below, const Row *row)
{
    while (below--)
        if (strand->stack.at[below]->row == row)
            return true;
    return false;
}

static inline bool is_outermost(const Strand *strand, size_t at)
{
    const Row *row = strand->stack.at[at]->row;
    if (!row || row->open == 1)
        return row != NULL;
    return !has_row(strand, at, row) &&
           !(strand->beneath && has_row(strand->beneath, strand->beneath->stack.used, row));
}

/* What lies beneath the frames from `at` up has changed. */
static void review(const Fold *fold, Strand *strand, size_t at)
{
    for (; at < strand->stack.used; at++) {
        Frame *frame = strand->stack.at[at];
        if (frame->is_outermost != is_outermost(strand, at)) {
            settle(fold, frame);
            frame->is_outermost = !frame->is_outermost;
        }
    }
}

void strand_rebase(Fold *fold, Strand *task, Strand *thread)
{
    task->beneath = thread;
    review(fold, task, 0);
}

static inline Py_ALWAYS_INLINE void enter(Fold *fold, Strand *strand, size_t at, Frame *frame)
{
    Frame *parent = at ? strand->stack.at[at - 1] : top_of(strand->beneath);
    Node *above = parent ? parent->node : fold->root;
    bool is_merged = fold->grouping != BY_NAME && parent && parent->row == frame->row;
    frame->node = is_merged || !fold->wants_tree ? above : node_of(fold, above, frame->row);
    frame->strand = strand;
    if (unlikely(frame->doubts.any))
        frame->doubts = (Doubts){0};
    for_each_quad (m, fold)
        QUAD_AT(frame->sums + fold->width, m) = QUAD_AT(strand->spent, m);
    frames_insert(fold, &strand->stack, at, frame);
    if (frame->row)
        frame->row->open++;
    frame->is_outermost = is_outermost(strand, at);
    if (at + 1 < strand->stack.used)
        review(fold, strand, at + 1);
}

/* Returns where the frame was. */
static inline Py_ALWAYS_INLINE size_t leave(Fold *fold, Frame *frame)
{
    Strand *strand = frame->strand;
    size_t at = strand->stack.used - 1;
    for (; strand->stack.at[at] != frame; at--)
        doubts_add(&frame->doubts, &strand->stack.at[at]->doubts);
    settle(fold, frame);
    frames_remove(&strand->stack, at);
    frame->left = fold->now;
    frame->unfit |= frame->doubts.of[UNREAD] | frame->doubts.of[UNSEEN];
    if (at)
        doubts_add(&strand->stack.at[at - 1]->doubts, &frame->doubts);
    if (frame->row) {
        frame->row->open--;
        doubts_add(&frame->row->doubts, &frame->doubts);
    }
    if (at < strand->stack.used)
        review(fold, strand, at);
    return at;
}

static inline Py_ALWAYS_INLINE void retire(Fold *fold, Frame *frame)
{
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
    if (frame)
        fold->free_frames = frame->next_free;
    else
        frame = allocate(fold, sizeof(Frame) + 2 * fold->width * sizeof(uint64_t));
    Frame *parent = strand->stack.used ? top_of(strand) : top_of(strand->beneath);
    frame->row = row || !parent ? row : parent->row;
    frame->kind = kind;
    frame->identity = identity;
    frame->serial = ++fold->serial;
    frame->began = fold->now;
    frame->unfit = 0;
    for_each_quad (m, fold)
        QUAD_AT(frame->sums, m) = (Quad){0};
    enter(fold, strand, strand->stack.used, frame);
    frame->began_outermost = frame->is_outermost;
    /* The spans of one request all carry its route, and make one call. */
    frame->is_call = row && is_call && (fold->grouping == BY_NAME || frame->is_outermost);
    if (frame->is_call)
        row->calls++;
    if (kind == SPAN_ROW)
        frames_insert(fold, &fold->unfiled, fold->unfiled.used, frame);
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
    if (frame == newest_span(fold))
        fold->unfiled.used--;
    else if (frame->kind == SPAN_ROW && span_of(fold, frame->strand->process, frame->identity) == frame)
        map_remove(&fold->spans_by_id, frame->strand->process, frame->identity);
    if (!is_finished && frame->row) {
        frame->unfit = UINT64_MAX;
        doubt(&frame->row->doubts, UNFINISHED, UINT64_MAX);
        frame->node->inexact = UINT64_MAX;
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
    size_t at = leave(fold, frame);
    bool holds = at < strand->stack.used;
    frame->first_held = holds ? strand->stack.at[at]->serial : 0;
    frame->last_held = holds ? top_of(strand)->serial : 0;
    if (strand->parked.used >= MAX_PARKED)
        abandon(fold, strand, 0);
    frames_insert(fold, &strand->parked, strand->parked.used, frame);
}

bool strand_resume(Fold *fold, Strand *strand, uint64_t identity)
{
    for (size_t parked = strand->parked.used; parked--;) {
        Frame *frame = strand->parked.at[parked];
        if (frame->identity != identity)
            continue;
        frames_remove(&strand->parked, parked);
        size_t at = strand->stack.used;
        for (; at; at--) {
            const Frame *span = strand->stack.at[at - 1];
            if (span->kind != SPAN_ROW || span->serial < frame->first_held || span->serial > frame->last_held)
                break;
        }
        enter(fold, strand, at, frame);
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
