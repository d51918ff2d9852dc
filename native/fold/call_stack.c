/* Keep the totals of frames as they open and close.
 *
 * A delta goes to the self count of the top frame. A frame's total is what its thread or task counted while it was
 * open. Only the outermost frame of a row adds that to the row, so recursion counts once.
 * Frames need not close in order: a span may outlive the function that began it.
 */
#include "call_stack.h"
#include "causes.h"
#include "distribution.h"
#include "listener.h"
#include "map.h"
#include "memory.h"
#include "quad.h"
#include "slices.h"
#include "timeline.h"
#include "tree.h"
#include "waits.h"
#include "window.h"

enum { MAX_STACK = 65536, MAX_SUSPENDED = 256 };

static inline void frames_append(Fold *fold, Frames *frames, Frame *frame)
{
    if (unlikely(frames->used == frames->size))
        frames->at = doubled(fold, frames->at, &frames->size, sizeof(Frame *));
    frames->at[frames->used++] = frame;
}

static inline void frames_remove(Frames *frames, size_t at)
{
    if (at < --frames->used)
        memmove(frames->at + at, frames->at + at + 1, (frames->used - at) * sizeof(Frame *));
}

static bool has_marks(const Frame *frame, const Marks *marks)
{
    for (int reason = 0; reason < REASONS; reason++)
        if (marks->of[reason] & ~frame->marks.of[reason])
            return false;
    return true;
}

void frame_mark(Frame *frame, const Marks *marks)
{
    for (; frame && !has_marks(frame, marks); frame = frame->below)
        marks_merge(&frame->marks, marks);
}

void stack_mark(CallStack *stack, int reason)
{
    Marks marks = {0};
    mark(&marks, reason, UINT64_MAX);
    frame_mark(top_of(stack), &marks);
}

/* Add what the stack has counted since the last update to the frame, and to its row if the frame is outermost. */
static inline void update_sums(const Fold *fold, Frame *frame)
{
    const uint64_t *spent = frame->stack->spent;
    uint64_t *settled = frame->sums + fold->width, *total = frame->is_outermost ? frame->row->total : NULL;
    for_each_quad (m, fold) {
        Quad now = QUAD_AT(spent, m), more = quad_minus(now, QUAD_AT(settled, m));
        QUAD_AT(settled, m) = now;
        quad_add(frame->sums, m, more);
        if (total)
            quad_add(total, m, more);
    }
    if (total)
        frame->row->call_events += frame->stack->call_events - frame->call_events;
    frame->call_events = frame->stack->call_events;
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
    return !has_row(frame->below, row) && !has_row(top_beneath(frame->stack), row);
}

static void set_outermost(const Fold *fold, Frame *frame, bool is_outermost)
{
    if (frame && frame->is_outermost != is_outermost) {
        update_sums(fold, frame);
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

void stack_rebase(Fold *fold, CallStack *task, CallStack *thread)
{
    task->thread_stack = thread;
    for (Frame *frame = top_of(task); frame; frame = frame->below)
        set_outermost(fold, frame, is_outermost(frame));
}

/* A thread's pending counts go only to frames and rows that are not open in that thread. So they must be added
 * before such a frame opens or closes. */
static inline void before_change(Fold *fold, CallStack *stack, const Frame *frame)
{
    if (unlikely(frame->cause || (frame->row && frame->row->causes)))
        cause_flush(fold, owner_of(stack));
}

/* Put a frame right below `above`, or on top if that is NULL. */
static inline Py_ALWAYS_INLINE void enter(Fold *fold, CallStack *stack, Frame *above, Frame *frame)
{
    before_change(fold, stack, frame);
    Frame **link = above ? &above->below : &stack->top, *below = *link;
    Frame *parent = below ? below : top_beneath(stack);
    Node *caller = parent ? parent->node : fold->root;
    bool is_merged = fold->grouping != BY_NAME && parent && parent->row == frame->row;
    frame->node = is_merged || !fold->wants_tree ? caller : node_of(fold, caller, frame->row);
    frame->stack = stack;
    if (unlikely(frame->marks.any || above))
        frame->marks = above ? above->marks : (Marks){0};
    for_each_quad (m, fold)
        QUAD_AT(frame->sums + fold->width, m) = QUAD_AT(stack->spent, m);
    frame->call_events = stack->call_events;
    frame->above = above;
    frame->below = below;
    *link = frame;
    if (below)
        below->above = frame;
    stack->depth++;
    if (frame->row)
        frame->row->open++;
    frame->is_outermost = is_outermost(frame);
    if (unlikely(above) && frame->is_outermost)
        set_outermost(fold, next_of_row(frame), false);
}

/* Take a frame off its stack. Its own `above` and `below` still say where it was. */
static inline Py_ALWAYS_INLINE void leave(Fold *fold, Frame *frame)
{
    CallStack *stack = frame->stack;
    before_change(fold, stack, frame);
    if (unlikely(fold->waits))
        waits_leave(fold, frame);
    update_sums(fold, frame);
    if (unlikely(frame->above) && frame->is_outermost)
        set_outermost(fold, next_of_row(frame), true);
    *(frame->above ? &frame->above->below : &stack->top) = frame->below;
    if (frame->below)
        frame->below->above = frame->above;
    stack->depth--;
    frame->left = fold->now;
    frame->incomplete |= frame->marks.of[UNREAD] | frame->marks.of[UNSEEN];
    if (frame->row) {
        frame->row->open--;
        marks_merge(&frame->row->marks, &frame->marks);
    }
}

/* The frame is off its stack, and will not resume. Record it as one call, and free it. */
static inline Py_ALWAYS_INLINE void finish_frame(Fold *fold, Frame *frame)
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
        bool was_never_suspended = !frame->incomplete && frame->sums[ELAPSED] == frame->sums[TIME];
        if (was_never_suspended)
            distribution_add(fold, &frame->row->never_suspended, frame->sums[TIME]);
        for (int m = was_never_suspended ? FIRST_COUNTER : 0, measures = fold->measures; m < measures; m++)
            if (!(frame->incomplete & BIT(m)))
                distribution_add(fold, &frame->row->per_call[m], frame->sums[m]);
    }
    frame->next_free = fold->free_frames;
    fold->free_frames = frame;
}

Frame *frame_open(Fold *fold, CallStack *stack, RowKind kind, Row *row, uint64_t identity, bool is_call)
{
    if (stack->depth >= MAX_STACK)
        stack_close_all(fold, stack);
    Frame *frame = fold->free_frames;
    if (frame) {
        fold->free_frames = frame->next_free;
    } else {
        frame = allocate(fold, sizeof(Frame) + 2 * (fold->width + (fold->waits ? WAIT_KINDS : 0)) * sizeof(uint64_t));
        frame->next_made = fold->all_frames;
        fold->all_frames = frame;
    }
    Frame *parent = stack->depth ? top_of(stack) : top_beneath(stack);
    frame->row = row || !parent ? row : parent->row;
    frame->kind = kind;
    frame->identity = identity;
    frame->serial = ++fold->serial;
    frame->began = fold->now;
    frame->incomplete = 0;
    frame->returns = RETURNS;
    for_each_quad (m, fold)
        QUAD_AT(frame->sums, m) = (Quad){0};
    enter(fold, stack, NULL, frame);
    frame->began_outermost = frame->is_outermost;
    /* With --by FIELD, nested spans that have the same value make one call. */
    frame->is_call = row && is_call && (fold->grouping == BY_NAME || frame->is_outermost);
    if (frame->is_call)
        row->calls++;
    frame->node->calls += frame->is_call && frame->node->row == row;
    if (unlikely(fold->buckets) && frame->is_call)
        timeline_add_frame(fold, frame, 1, 0);
    if (kind == SPAN_ROW)
        frames_append(fold, &fold->new_spans, frame);
    if (unlikely(fold->waits))
        waits_open(fold, frame);
    if (unlikely(fold->listener))
        listener_open(fold, frame);
    if (unlikely(fold->slices)) {
        slice_open(fold, frame);
        if (stack->job || stack->origin)
            cause_open(fold, frame);
    }
    return frame;
}

/* Nearly always it is the newest span that ends. So spans go into the map only when another one is looked for. */
Frame *span_of(Fold *fold, uint64_t process, uint64_t id)
{
    for (size_t at = 0; at < fold->new_spans.used; at++) {
        Frame *span = fold->new_spans.at[at];
        map_put(fold, &fold->spans_by_id, span->stack->process, span->identity, span);
    }
    fold->new_spans.used = 0;
    return map_get(&fold->spans_by_id, process, id);
}

void frame_close(Fold *fold, Frame *frame, bool is_finished)
{
    leave(fold, frame);
    if (unlikely(fold->listener))
        listener_close(fold, frame, is_finished);
    if (frame == newest_span(fold))
        fold->new_spans.used--;
    else if (frame->kind == SPAN_ROW && span_of(fold, frame->stack->process, frame->identity) == frame)
        map_remove(&fold->spans_by_id, frame->stack->process, frame->identity);
    if (!is_finished)
        frame->incomplete = UINT64_MAX;
    if (!is_finished && frame->row) {
        mark(&frame->row->marks, UNFINISHED, UINT64_MAX);
        frame->node->inexact = UINT64_MAX;
        if (fold->buckets)
            timeline_add_frame(fold, frame, 0, UINT64_MAX);
    }
    finish_frame(fold, frame);
}

/* A generator that is never resumed has exact sums, but it is not a whole call. */
static void drop_suspended(Fold *fold, CallStack *stack, size_t at)
{
    Frame *frame = stack->suspended.at[at];
    frames_remove(&stack->suspended, at);
    frame->incomplete = UINT64_MAX;
    finish_frame(fold, frame);
}

void frame_suspend(Fold *fold, Frame *frame)
{
    CallStack *stack = frame->stack;
    leave(fold, frame);
    if (unlikely(fold->listener))
        listener_close(fold, frame, true);
    frame->first_held = frame->above ? frame->above->serial : 0;
    frame->last_held = frame->above ? top_of(stack)->serial : 0;
    if (stack->suspended.used >= MAX_SUSPENDED)
        drop_suspended(fold, stack, 0);
    frames_append(fold, &stack->suspended, frame);
}

bool frame_resume(Fold *fold, CallStack *stack, uint64_t identity)
{
    for (size_t place = stack->suspended.used; place--;) {
        Frame *frame = stack->suspended.at[place];
        if (frame->identity != identity)
            continue;
        frames_remove(&stack->suspended, place);
        Frame *above = NULL;
        for (Frame *span = top_of(stack); span; above = span, span = span->below)
            if (span->kind != SPAN_ROW || span->serial < frame->first_held || span->serial > frame->last_held)
                break;
        enter(fold, stack, above, frame);
        if (unlikely(fold->listener))
            listener_open(fold, frame);
        return true;
    }
    return false;
}

void stack_close_all(Fold *fold, CallStack *stack)
{
    while (stack->depth)
        frame_close(fold, top_of(stack), false);
    while (stack->suspended.used)
        drop_suspended(fold, stack, stack->suspended.used - 1);
}
