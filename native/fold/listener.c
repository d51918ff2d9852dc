/* Call the listener with a frame's counts and marks. */
#include "listener.h"

void listener_open(Fold *fold, Frame *frame)
{
    frame->listener_slice = fold->listener->open(fold->listener, frame->sums + FIRST_COUNTER);
}

void listener_close(Fold *fold, Frame *frame, bool is_finished)
{
    if (!frame->listener_slice)
        return;
    unsigned reasons = is_finished ? 0 : BIT(UNFINISHED);
    for (int reason = 0; frame->marks.any && reason < REASONS; reason++)
        reasons |= frame->marks.of[reason] & (fold->counters | BIT(TIME)) ? BIT(reason) : 0;
    fold->listener->close(fold->listener, frame->listener_slice, frame->sums + FIRST_COUNTER,
                          frame->marks.of[UNREAD] >> FIRST_COUNTER, reasons);
    frame->listener_slice = NULL;
}
