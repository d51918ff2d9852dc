/* The quick path for writing an event.
 *
 * Most events go to one channel, have no filter, and have only contexts that are cheap to get. For these, the caller
 * stores the fields directly in the stream. All other events go through event_write.
 */
#pragma once
#include "encoding.h"
#include "event.h"

struct quick_event {
    struct thread *thread;
    const struct binding *binding;
    struct stream *stream;
    uint64_t time;
};

static always_inline char *quick_put_contexts(
    char *cursor, const struct quick_event *event, struct thread_counters *counters)
{
    const struct context_step *step = event->binding->contexts, *end = step + event->binding->context_count;

    for (; step < end; step++) {
        if (step->kind == CONTEXT_COUNTER)
            cursor = put(cursor, &(uint64_t){counters_value(counters, step->slot)}, 8);
        else if (step->kind == CONTEXT_PROCNAME)
            cursor = put(cursor, event->thread->procname, PROCNAME_SIZE);
        else
            cursor = put(cursor, step->kind == CONTEXT_VTID ? &event->thread->tid : &tracer.pid, 4);
    }
    return cursor;
}

static always_inline void quick_cancel(const struct quick_event *event)
{
    append_cancel(event->stream);
    lock_release(&event->thread->lock);
}

/* Begin an event, and return where its fields go. There is room for at least `size` bytes, and the caller may write up
 * to the stream's `limit`. The thread's lock is then held, so run no other code before quick_commit or quick_cancel.
 * Returns NULL if the event must go through event_write. */
static always_inline char *quick_begin(
    struct quick_event *event, const struct source *source, struct thread *thread, uint64_t task, size_t size)
{
    const struct binding *binding;

    if (unlikely(!lock_try(&thread->lock)))
        return NULL;
    if (unlikely(!source_is_bound(source) || !(binding = load_acquire(source->quick)) || boards_moved()))
        goto slowly;
    struct thread_channel *own = &thread->channels[binding->slot];
    struct thread_counters *counters = own->counters;
    struct stream *stream = own->stream;
    if (unlikely(!stream || binding->head_size + size > (size_t)(stream->limit - stream->cursor)
            || (source->is_in_task && own->task != task)))
        goto slowly;
    *event = (struct quick_event){thread, binding, stream, clock_now(&thread->clock)};
    if (unlikely(event->time - thread->tick_start >= TICK_NS))
        goto slowly;
    if (binding->has_counters) {
        if (unlikely(!counters))
            goto slowly;
        counters_update(counters, event->time);
        if (unlikely(counters->has_news))
            goto slowly;
    }
    if (likely(append_begin(stream))) {
        struct event_header header = {binding->id, event->time};

        return quick_put_contexts(put(stream->cursor, &header, sizeof header), event, counters);
    }
slowly:
    lock_release(&thread->lock);
    return NULL;
}

static always_inline void quick_commit(const struct quick_event *event, char *end)
{
    append_commit(event->stream, end, event->time);
    lock_release(&event->thread->lock);
}
