#include "packets.h"

#include <stddef.h>

#include "append.h"
#include "stacks.h"

/* The room that a file keeps free for the headers and the padding of the packets around a loss. */
#define SLACK (6 * HEADER)

/* The packet that is being built. */
struct draft {
    struct workspace *space;
    size_t size;
    uint64_t events, begin;
    size_t last_event;    /* its offset */
    uint64_t before_last; /* the time of the event before that one */
};

static void flush_until(Stream *stream, struct draft *draft, uint64_t end)
{
    if (draft->events) {
        struct workspace *space = draft->space;
        if (!stream->error && append_packet(stream, space->packet, draft->size, draft->begin, end, space->filler))
            stream->written += draft->events;
        else
            stream->dropped += draft->events;
    }
    draft->size = HEADER;
    draft->events = 0;
}

static void flush(Stream *stream, struct draft *draft)
{
    flush_until(stream, draft, stream->time);
}

/* If a packet counts a loss, readers cannot tell where among its events the gap is. So the last event before a loss
 * gets a packet of its own. */
static void flush_before_loss(Stream *stream, struct draft *draft)
{
    if (draft->events > 1) {
        char *packet = draft->space->packet, start[HEADER];
        size_t at = draft->last_event, size = draft->size - at;

        memcpy(start, packet + at, HEADER); /* Padding overwrites it. */
        draft->size = at;
        draft->events--;
        flush_until(stream, draft, draft->before_last);
        memcpy(packet + at, start, HEADER);
        memmove(packet + HEADER, packet + at, size);
        draft->size += size;
        draft->events = 1;
        draft->begin = stream->time;
    }
    flush(stream, draft);
}

/* Add a record to the packet. Returns false if the file is full, so that the record must wait for the next file. */
static inline bool take(Stream *stream, struct draft *draft, const struct record *record)
{
    int32_t gap = record->lost - (uint32_t)stream->lost;
    /* Time can go back if a program is preempted at one particular instruction, and readers would abort on that. */
    uint64_t time = Py_MAX(record->header.timestamp, stream->time);

    if (gap > 0 || draft->size + record->size > PACKET_MAX)
        flush(stream, draft);
    if (stream->error || stream->limit == 0) {
        stream->dropped++;
        return true;
    }
    if (stream->has_events && stream->size + draft->size + record->size + SLACK > stream->limit)
        return false;
    struct event_header *event = memcpy(draft->space->packet + draft->size, &record->header, record->size);
    draft->before_last = stream->time;
    event->timestamp = stream->time = time;
    if (!draft->events++)
        draft->begin = time;
    draft->last_event = draft->size;
    draft->size += record->size;
    stream->has_events = true;
    if (gap > 0) {
        stream->lost += gap;
        flush(stream, draft);
    }
    return true;
}

bool consume_ring(Stream *stream, uint64_t end, struct workspace *space)
{
    const char *data = ring_data(stream);
    struct draft draft = {.space = space, .size = HEADER};
    uint64_t at = *stream->consumer, released = at;
    bool fits = true;

    while (at < end) {
        const char *slot = data + (at & (stream->ring_size - 1));
        uint32_t length = slot_length(slot);
        if (length & RING_BUSY)
            break;
        const struct record *record = (const void *)(slot + RING_HEADER);
        enum joined found = length & RING_DISCARDED ? JOIN_NO_EVENT : JOINED;
        if (stream->builder && found == JOINED)
            found = join_stack(stream, at, space, &record);
        if (found == JOIN_FAILED || found == JOIN_LATER)
            break;
        if (found == JOINED && !(fits = take(stream, &draft, record)))
            break;
        at += slot_size(length);
        /* Programs read our position for every event. Each store costs them a cache miss, so we store it rarely. */
        if (at - released >= stream->ring_size / 16)
            __atomic_store_n(stream->consumer, released = at, __ATOMIC_RELEASE);
    }
    __atomic_store_n(stream->consumer, at, __ATOMIC_RELEASE);
    if (!fits || ring_lost(stream) > stream->lost)
        flush_before_loss(stream, &draft);
    else
        flush(stream, &draft);
    return fits;
}

bool consume_buffer(Stream *stream, const Py_buffer *records, Py_ssize_t *at, struct workspace *space)
{
    const size_t prefix = offsetof(struct record, header);
    struct draft draft = {.space = space, .size = HEADER};
    bool is_whole = true;

    while (*at < records->len) {
        const struct record *record = (const void *)((const char *)records->buf + *at);
        size_t left = records->len - *at;
        is_whole = *at >= 0 && left >= sizeof *record && record->size >= sizeof record->header
                   && prefix + record->size <= left;
        if (!is_whole || !take(stream, &draft, record))
            break;
        *at += prefix + record->size;
    }
    flush(stream, &draft);
    return is_whole;
}
