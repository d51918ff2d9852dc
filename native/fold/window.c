/* Narrow a fold to the events from some time on.
 *
 * Earlier events are folded too, since they say which spans are open and which task runs. For them the clock
 * stands at the window's beginning and no counter moves, so only what counts events has to be set back.
 */
#include "fold.h"

void window_open(Fold *fold)
{
    fold->window.is_early = false;
    fold->window.last_serial = fold->serial;
    fold->unmatched = fold->threadless = 0;
    for (Row *row = fold->rows; row; row = row->next) {
        row->calls = row->counted = 0;
        row->doubts = row->caused_doubts = (Doubts){0};
        row->caused_reasons = 0;
        row->unbroken = (Distribution){0};
        memset(row->per_call, 0, fold->measures * sizeof *row->per_call);
    }
    for (Node *node = fold->root; node; node = node->next)
        node->inexact = node->calls = 0;
    for (Thread *thread = fold->threads; thread; thread = thread->next) {
        thread->events = thread->switches = thread->counted = 0;
        thread->doubts = (Doubts){0};
    }
}

/* A call that began before the window is known only in part. */
void window_cut(Fold *fold, Frame *frame)
{
    frame->unfit = UINT64_MAX;
    frame->is_call &= frame->left > fold->window.begin;
    if (frame->is_call) {
        frame->row->calls++;
        doubt(&frame->row->doubts, UNFINISHED, UINT64_MAX);
    }
}
