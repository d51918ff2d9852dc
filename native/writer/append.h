/* The stores that add an event to a stream, and the shortest way to them. */
#pragma once
#include "writer.h"

static always_inline char *put(char *cursor, const void *bytes, size_t size)
{
    return (char *)memcpy(cursor, bytes, size) + size;
}

/* For a name, a call of memcpy would cost more than the copy. */
static always_inline char *put_short(char *cursor, const char *bytes, size_t size)
{
    if (size < 8)
        return put(cursor, bytes, size);
    for (size_t at = 0; at + 8 < size; at += 8)
        put(cursor + at, bytes + at, 8);
    return put(cursor + size - 8, bytes + size - 8, 8);
}

/* The session seals a stream, then waits while `progress` is odd. Returns false if it is sealed. */
static always_inline bool append_begin(Stream *stream)
{
    volatile struct state *state = stream->state;

    state->progress = 2 * stream->written + 1;
    if (likely(!state->sealed))
        return true;
    state->progress = 2 * stream->written;
    return false;
}

static always_inline void append_cancel(Stream *stream)
{
    publish(stream->state->progress, 2 * stream->written);
}

/* The store to content_size is what makes an event part of the trace. */
static always_inline void append_commit(Stream *stream, char *end, uint64_t now)
{
    volatile struct state *state = stream->state;
    struct packet *packet = stream->packet;
    uint64_t content_size = 8 * (end - (char *)packet);

    stream->cursor = end;
    state->pending = content_size;
    packet->timestamp_end = now;
    publish(packet->content_size, content_size);
    publish(state->progress, 2 * ++stream->written);
    state->pending = 0;
}

/* The usual event goes to one stream, has no filter, and has only contexts that take no code to get.
 *
 * This begins it, and returns where its fields go: there is room for `size` bytes, and up to the stream's limit.
 * It returns NULL if the event must go through source_emit. One read of the clock serves the board's tick too.
 */
static always_inline char *quick_begin(const Source *source, Thread *thread, size_t size, uint64_t *now)
{
    const Binding *binding = source->quick;

    if (!binding || unlikely(source->epoch != board.epoch))
        return NULL;
    Stream *stream = binding->stream;
    struct lane *lane = thread->lanes[stream->slot];
    if (unlikely(!lane || thread->busy || binding->head_size + size > (size_t)(stream->limit - stream->cursor))
        || (source->in_task && unlikely(lane->task != task_current(thread))))
        return NULL;
    *now = clock_now();
    if (unlikely(*now >= board.next_tick + COARSE_LAG_NS || board_moved() || !append_begin(stream)))
        return NULL;
    if (binding->has_counters)
        lane_read(lane, stream->counter_count, *now);
    char *cursor = put(stream->cursor, &(struct event_header){binding->id, *now}, sizeof(struct event_header));
    const struct context *end = binding->contexts + binding->context_count;
    for (const struct context *context = binding->contexts; context < end; context++) {
        if (context->kind == CONTEXT_COUNTER)
            cursor = put(cursor, &(uint64_t){lane_count(lane, context->slot)}, 8);
        else if (context->kind == CONTEXT_PROCNAME)
            cursor = put(cursor, thread_procname(thread), PROCNAME_SIZE);
        else
            cursor = put(cursor, context->kind == CONTEXT_VTID ? &thread->tid : &process_id, 4);
    }
    return cursor;
}
