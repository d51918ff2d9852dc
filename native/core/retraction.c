/* Move a stream back to a mark. The stream stays valid after each store, because it returns to an earlier state. */
#include "retraction.h"

/* Returns NULL unless the source goes to exactly one channel. The caller holds the thread's lock. */
static struct stream *only_stream(struct source *source, struct thread *thread)
{
    const struct binding *binding = source_is_bound(source) ? source->bindings : NULL;
    struct stream *stream = binding && !binding->next ? thread->channels[binding->slot].stream : NULL;

    return stream && stream->packet && stream->cursor ? stream : NULL;
}

void mark_set(struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events)
{
    mark->stream = NULL;
    if (!lock_try(&thread->lock))
        return;
    struct stream *stream = only_stream(source, thread);
    if (stream)
        *mark = (struct mark){stream, stream->cursor, clock_now(&thread->clock), tracer.epoch,
            stream->packet->timestamp_begin, stream->state->lost, stream->written, call_events};
    lock_release(&thread->lock);
}

static bool is_as_marked(const struct mark *mark, const struct stream *stream, uint64_t call_events)
{
    return stream == mark->stream && mark->epoch == tracer.epoch && stream->state->lost == mark->lost
        && stream->written - mark->written == call_events - mark->call_events
        && stream->packet->timestamp_begin == mark->packet_begin && mark->cursor > (char *)(stream->packet + 1)
        && mark->cursor <= stream->cursor;
}

bool mark_retract(const struct mark *mark, struct source *source, struct thread *thread, uint64_t call_events,
    uint64_t duration)
{
    if (!lock_try(&thread->lock))
        return false;
    struct stream *stream = only_stream(source, thread);
    bool is_retracted = stream && mark->stream && clock_now(&thread->clock) - mark->time < duration
        && is_as_marked(mark, stream, call_events) && append_begin(stream);
    if (is_retracted) {
        /* If the limit is at the cursor, the next event must touch its pages again. Keep that so. */
        if (stream->limit == stream->cursor)
            stream->limit = mark->cursor;
        stream->cursor = mark->cursor;
        stream->written = mark->written;
        store_release(stream->packet->content_size, 8 * (uint64_t)(stream->cursor - (char *)stream->packet));
        append_cancel(stream);
    } else if (stream && stream->window.end - stream->cursor < SPARE_FOR_SHORT_CALLS / 2) {
        /* A call that spans two packets cannot be removed. All calls that are open now will be kept anyway, so this is
         * a good time to begin a new packet. */
        stream->wants_spare = true;
        stream_expect_faults(stream);
    }
    lock_release(&thread->lock);
    return is_retracted;
}
