/* Charge each event's delta to its thread, and then do what the event means. */
#include "user.h"
#include "call_stack.h"
#include "calls.h"
#include "causes.h"
#include "charge.h"
#include "functions.h"
#include "late_fields.h"
#include "map.h"
#include "readings.h"
#include "rows.h"
#include "tasks.h"
#include "thread_table.h"
#include "waits.h"

static inline Row *frame_row(Fold *fold, Step *step, const Event *event, RowKind kind)
{
    Row *late = unlikely(fold->late_rows.used) ? late_field_row(fold, step, event) : NULL;
    if (late)
        return late;
    if (fold->grouping != BY_NAME)
        return fold->grouping == BY_FIELD ? row_of_field(fold, step, event, SPAN_ROW) : NULL;
    if (step->line != NO_SLOT)
        return row_of_function(fold, step, event);
    if (step->name == NO_SLOT)
        return row_of_label(fold, step, kind);
    return row_of(fold, kind, TEXT_FORMAT, event->values[step->name].text, event->values[step->name].size);
}

static inline Frame *innermost_function(const CallStack *stack)
{
    Frame *frame = top_of(stack);
    while (frame && frame->kind != FUNCTION_ROW)
        frame = frame->below;
    return frame;
}

/* Spans overlap without nesting when code takes turns with no task switch in the trace, as generators do. Each span
 * then has counts of the other. */
static void mark_overlap(Frame *span)
{
    Frame *other = span->above;
    while (other && other->kind != SPAN_ROW)
        other = other->above;
    if (other) {
        /* Within one row, each moment counts once whichever span has it. */
        uint64_t measures = ~BIT(ELAPSED) & (other->row == span->row ? ~BIT(TIME) : UINT64_MAX);
        mark(&other->marks, OVERLAPPED, measures);
        mark(&span->marks, OVERLAPPED, measures);
    }
}

/* A span that stayed open while its generator was suspended has counts of the consumer. They are then missing from
 * the self counts of the frame around it. */
static void mark_yield(Frame *span)
{
    mark(&span->marks, OVERLAPPED, ~BIT(ELAPSED));
    if (span->below)
        mark(&span->below->marks, OVERLAPPED, ~BIT(ELAPSED));
}

/* Any thread may end a span. But it cannot read the counters of the span's own thread, so the span is then unfinished,
 * unless it is in a task that is not running. */
static inline void end_span(Fold *fold, const Thread *thread, Frame *span)
{
    Thread *owner = owner_of(span->stack);
    bool is_beneath_task = owner->task && span->stack == &owner->stack;
    if (unlikely(span->above))
        mark_overlap(span);
    frame_close(fold, span, owner == thread || (span->stack->thread_stack && !span->stack->is_running));
    if (is_beneath_task)
        stack_rebase(fold, owner->task, &owner->stack);
}

/* For the estimate of the tracer's time. Each event of a call costs about the same, and all open frames have it. */
static inline void count_call_event(Fold *fold, Thread *thread, const Delta *delta, bool closes)
{
    Frame *top = innermost_frame(thread);
    if (!(delta->counted & BIT(TIME)))
        return;
    fold->call_gaps[closes][Py_MIN(delta->of[TIME] / CALL_GAP_STEP, (uint64_t)CALL_GAP_BINS - 1)]++;
    thread->stack.call_events += !thread->runs_greenlet;
    if (thread->task)
        thread->task->call_events++;
    if (top && top->row)
        top->row->own_call_events[closes]++;
}

static inline void act(Fold *fold, Thread *thread, Step *step, const Event *event)
{
    CallStack *stack = running_stack(thread);
    const Value *values = event->values;
    Frame *frame;
    switch (step->action) {
    case SPAN_BEGIN:
        frame_open(fold, stack, SPAN_ROW, frame_row(fold, step, event, SPAN_ROW), values[step->id].u, true);
        break;
    case SPAN_END:
        frame = newest_span(fold);
        if (!frame || frame->identity != values[step->id].u || frame->stack != stack)
            frame = span_of(fold, stack->process, values[step->id].u);
        /* A decorated function that returns a coroutine has two spans. Only the coroutine's counts as a call. */
        if (frame && unlikely(step->state != NO_SLOT) && frame->is_call) {
            frame->is_call = false;
            frame->row->calls -= frame->serial > fold->window.last_serial;
        }
        if (frame && unlikely(step->wait != NO_SLOT))
            mark_yield(frame);
        if (frame)
            end_span(fold, thread, frame);
        else
            fold->unmatched++;
        break;
    case CALL:
    case RESUME: {
        uint64_t identity = hash_text(values[step->name].text, values[step->name].size);
        identity += step->line != NO_SLOT ? values[step->line].u : 0;
        if (step->action == CALL || !frame_resume(fold, stack, identity))
            frame_open(fold, stack, FUNCTION_ROW, frame_row(fold, step, event, FUNCTION_ROW), identity,
                       step->action == CALL);
        break;
    }
    case RETURN:
    case YIELD:
        if (!(frame = innermost_function(stack)))
            break;
        stack->has_returned = step->action == RETURN;
        if (stack->has_returned)
            frame_close(fold, frame, true);
        else
            frame_suspend(fold, frame);
        break;
    case GC_BEGIN:
        frame_open(fold, stack, FUNCTION_ROW, frame_row(fold, step, event, FUNCTION_ROW), step->label_hash, true);
        break;
    case GC_END:
        if ((frame = innermost_function(stack)) && frame->identity == step->label_hash)
            frame_close(fold, frame, true);
        break;
    case ENTER:
    case LEAVE:
        fold_call(fold, stack, step, event);
        break;
    case TASK_SWITCH:
        task_switch(fold, thread, values[step->id].u, step->state == NO_SLOT ? 0 : values[step->state].i);
        break;
    case SPAWN:
        task_spawn(fold, thread, values[step->id].u);
        break;
    case JOB_BEGIN:
        job_begin(fold, thread, values[step->id].u, values[step->state].i);
        break;
    case JOB_END:
        job_end(fold, thread, values[step->id].u);
        break;
    case WAIT_BEGIN:
        if (fold->waits)
            task_wait(fold, thread, step, event);
        break;
    case WAIT_END:
        if (fold->waits)
            waits_wake(fold, stack->process, values[step->id].u);
        break;
    default:
        break;
    }
}

void fold_user(Fold *fold, Step *step, const Event *event)
{
    const Value *values = event->values;
    if (step->tid == NO_SLOT) {
        fold->threadless++;
        count_event(fold, step, event, NULL, NULL);
        if (step->action == ENTER && fold->grouping == BY_NAME)
            fold_call(fold, NULL, step, event);
        return;
    }
    /* Events with no pid are from a trace of one process, or from LTTng, where no two threads have the same id. */
    uint64_t process = step->pid != NO_SLOT ? values[step->pid].u : 0;
    Thread *thread = fold->last_thread;
    if (!thread || thread->tid != values[step->tid].i || thread->stack.process != process)
        thread = fold->last_thread = thread_of(fold, process, values[step->tid].i);
    if (step->pid != NO_SLOT)
        thread->pid = values[step->pid].i;
    thread_name(thread, event, step->comm);
    thread->events++;
    if (unlikely(fold->waits))
        waits_advance(fold, thread);

    Delta delta;
    source_read(fold, &thread->source, step, event, &delta);
    thread_charge(fold, thread, &delta);
    if (step->action >= CALL && step->action <= YIELD)
        count_call_event(fold, thread, &delta, step->action >= RETURN);
    if (fold->grouping == BY_CPU && step->key != NO_SLOT) {
        if (thread->last_cpu >= 0 && thread->last_cpu != values[step->key].i)
            mark(&delta.marks, UNSEEN, UINT64_MAX);
        thread->last_cpu = values[step->key].i;
    }
    /* What one task counted last must not be carried to an event of the next. */
    bool ends_task = step->action == TASK_SWITCH && step->key == NO_SLOT;
    if (step->action == PLAIN || step->key != NO_SLOT || fold->grouping == BY_FIELD)
        count_event(fold, step, event, &delta, ends_task ? &fold->rest : &thread->carried);
    act(fold, thread, step, event);
}

void finish_user(Fold *fold)
{
    for (size_t at = 0; at < fold->tasks_by_id.size; at++)
        if (fold->tasks_by_id.entries[at].value)
            stack_close_all(fold, fold->tasks_by_id.entries[at].value);
    for (Thread *thread = fold->threads; thread; thread = thread->next) {
        cause_flush(fold, thread);
        stack_close_all(fold, &thread->stack);
        for (int m = TIME; m < fold->measures; m++)
            thread->stack.spent[m] += thread->in_greenlets[m];
    }
}
