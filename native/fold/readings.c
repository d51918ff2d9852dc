/* The readings that are not the usual kind: the first one, one after a loss, and one with a counter missing. */
#include "readings.h"

void source_read_slowly(const Fold *fold, Source *source, const Step *step, const Event *event, Delta *delta)
{
    if (fold->window.is_before_begin) {
        *delta = (Delta){.begin = fold->now, .end = fold->now};
        return;
    }
    bool has_begun = source->has_begun;
    delta->begin = has_begun ? (int64_t)source->last[TIME] : fold->now;
    delta->end = fold->now;
    delta->of[TIME] = time_between(delta->begin, delta->end);
    delta->counted = has_begun ? BIT(TIME) : 0;
    delta->marks = (Marks){0};
    uint64_t unread = 0;
    memset(delta->of + FIRST_COUNTER, 0, (fold->width - FIRST_COUNTER) * sizeof *delta->of);
    for (int m = FIRST_COUNTER; m < fold->measures; m++) {
        int slot = step->counters[m];
        /* If an event without this counter opens and closes no frame, the next reading can cover its time too. */
        if (slot == NO_SLOT && (step->action == SAMPLE || (is_plain_event(step) && step->action != SWITCH)))
            continue;
        if (fold->sampled & BIT(m))
            continue;
        uint64_t value = slot == NO_SLOT ? UINT64_MAX : event->values[slot].u;
        bool was_known = source->known & BIT(m);
        /* LTTng stores a failed read as 0. */
        if (value == UINT64_MAX || (fold->is_foreign && !value && source->last[m])) {
            source->known &= ~BIT(m);
            unread |= BIT(m);
            continue;
        }
        if (was_known && value >= source->last[m]) {
            delta->of[m] = value - source->last[m];
            delta->counted |= BIT(m);
        } else if (has_begun && (source->read & BIT(m))) {
            unread |= BIT(m);
        }
        source->last[m] = value;
        source->known |= BIT(m);
        source->read |= BIT(m);
    }
    source->read |= unread;
    mark(&delta->marks, UNREAD, unread);
    if (has_begun && source->stream == event->stream_index && source->gaps != event->gaps)
        mark(&delta->marks, LOST, UINT64_MAX);
    source->has_begun = true;
    source->last[TIME] = fold->now;
    source->stream = event->stream_index;
    source->gaps = event->gaps;
}
