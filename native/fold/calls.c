/* Open and close the frames of native functions. */
#include "calls.h"
#include "call_stack.h"
#include "rows.h"
#include "sites.h"

static uint64_t identity_of(const Step *step, const Event *event)
{
    return step->address == NO_SLOT ? step->label_hash : event->values[step->address].u;
}

static Row *row_of_call(Fold *fold, Step *step, const Event *event)
{
    if (fold->grouping != BY_NAME)
        return fold->grouping == BY_FIELD ? row_of_field(fold, step, event, FUNCTION_ROW) : NULL;
    if (step->address == NO_SLOT)
        return row_of_label(fold, step, FUNCTION_ROW);
    int64_t pid = step->pid == NO_SLOT ? -1 : event->values[step->pid].i;
    return row_of_address(fold, pid, event->values[step->address].u, FUNCTION_ROW);
}

void fold_call(Fold *fold, CallStack *stack, Step *step, const Event *event)
{
    if (step->action == ENTER) {
        Row *row = row_of_call(fold, step, event);
        if (stack)
            frame_open(fold, stack, FUNCTION_ROW, row, identity_of(step, event), true);
        else if (row)
            row->calls++;
        return;
    }
    /* A return that does not name its function ends the innermost one. */
    Frame *call = top_of(stack);
    while (call && (call->kind != FUNCTION_ROW || (step->label_size && call->identity != identity_of(step, event))))
        call = call->below;
    if (!call)
        return;
    /* The calls above it were left by longjmp or an exception, at an unknown time. */
    for (Frame *frame = top_of(stack), *next; frame != call; frame = next) {
        next = frame->below;
        if (frame->kind != SPAN_ROW)
            frame_close(fold, frame, false);
    }
    frame_close(fold, call, true);
}
