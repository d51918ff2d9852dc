/* The threads of a trace, and the readings that are out of the ordinary. */
#include "map.h"

Thread *thread_new(Fold *fold, int64_t tid)
{
    Thread *thread = allocate(fold, sizeof(Thread) + 6 * fold->width * sizeof(uint64_t));
    thread->strand.spent = (uint64_t *)(thread + 1);
    thread->source.last = thread->strand.spent + fold->width;
    thread->aside = thread->source.last + fold->width;
    thread->outside = thread->aside + fold->width;
    thread->served = thread->outside + fold->width;
    thread->served_bare = thread->served + fold->width;
    thread->tid = tid;
    thread->pid = thread->last_cpu = -1;
    thread->is_in_scope = !fold->follows_tasks;
    thread->state = UNKNOWN;
    thread->last_seen = fold->now;
    thread->next = fold->threads;
    return fold->threads = thread;
}

/* Ids are unique within a `space`. */
Thread *thread_of(Fold *fold, uint64_t space, int64_t tid)
{
    Thread *thread = map_get(&fold->threads_by_id, space, tid);
    if (!thread) {
        thread = thread_new(fold, tid);
        thread->strand.process = space;
        map_put(fold, &fold->threads_by_id, space, tid, thread);
    }
    return thread;
}

void thread_rename(Thread *thread, const Value *name)
{
    thread->name_size = Py_MIN(name->size, (uint64_t)NAME_SIZE);
    memcpy(thread->name, name->text, thread->name_size);
}

void source_read_slowly(const Fold *fold, Source *source, const Step *step, const Event *event, Delta *delta)
{
    if (fold->window.is_early) {
        *delta = (Delta){.begin = fold->now, .end = fold->now};
        return;
    }
    bool has_begun = source->has_begun;
    delta->begin = has_begun ? (int64_t)source->last[TIME] : fold->now;
    delta->end = fold->now;
    delta->of[TIME] = time_between(delta->begin, delta->end);
    delta->counted = has_begun ? BIT(TIME) : 0;
    delta->doubts = (Doubts){0};
    uint64_t unread = 0;
    memset(delta->of + FIRST_COUNTER, 0, (fold->width - FIRST_COUNTER) * sizeof *delta->of);
    for (int m = FIRST_COUNTER; m < fold->measures; m++) {
        int slot = step->counters[m];
        /* An event that moves nothing on the stack can leave its share to the next one. */
        if (slot == NO_SLOT && (step->action == SAMPLE || (is_mere_event(step) && step->action != SWITCH)))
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
    doubt(&delta->doubts, UNREAD, unread);
    if (has_begun && source->stream == event->stream_index && source->gaps != event->gaps)
        doubt(&delta->doubts, LOST, UINT64_MAX);
    source->has_begun = true;
    source->last[TIME] = fold->now;
    source->stream = event->stream_index;
    source->gaps = event->gaps;
}
