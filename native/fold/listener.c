/* Tell a fold's listener of the slices that begin and end. */
#include "fold.h"

void listener_open(Fold *fold, Frame *frame)
{
    frame->heard = fold->listener->open(fold->listener, frame->sums + FIRST_COUNTER);
}

void listener_close(Fold *fold, Frame *frame, bool is_finished)
{
    if (!frame->heard)
        return;
    unsigned reasons = is_finished ? 0 : BIT(UNFINISHED);
    for (int reason = 0; frame->doubts.any && reason < REASONS; reason++)
        reasons |= frame->doubts.of[reason] & (fold->counters | BIT(TIME)) ? BIT(reason) : 0;
    fold->listener->close(fold->listener, frame->heard, frame->sums + FIRST_COUNTER,
                          frame->doubts.of[UNREAD] >> FIRST_COUNTER, reasons);
    frame->heard = NULL;
}
