/* Forget what was counted before the window.
 *
 * Earlier events are folded too, because they say which spans are open and which task runs. During those events the
 * clock stays at the window's beginning and no counter moves. So only the numbers of calls and events must be reset.
 */
#include "window.h"

void window_open(Fold *fold)
{
    fold->window.is_before_begin = false;
    fold->window.last_serial = fold->serial;
    fold->unmatched = fold->threadless = 0;
    for (Row *row = fold->rows; row; row = row->next) {
        row->calls = row->counted = 0;
        row->marks = row->caused_marks = (Marks){0};
        row->caused_reasons = 0;
        row->never_suspended = (Distribution){0};
        memset(row->per_call, 0, fold->measures * sizeof *row->per_call);
    }
    for (Node *node = fold->root; node; node = node->next)
        node->inexact = node->calls = 0;
    for (Thread *thread = fold->threads; thread; thread = thread->next) {
        thread->events = thread->switches = thread->counted = 0;
        thread->marks = (Marks){0};
    }
}

void window_cut(Fold *fold, Frame *frame)
{
    frame->incomplete = UINT64_MAX;
    frame->is_call &= frame->left > fold->window.begin;
    if (frame->is_call) {
        frame->row->calls++;
        mark(&frame->row->marks, UNFINISHED, UINT64_MAX);
    }
}
