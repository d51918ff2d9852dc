#include "stacks.h"

#include <stddef.h>

#include "captures.h"

/* A capture comes right after its event, unless the thread was interrupted between the two. */
#define FURTHEST_CAPTURE 4096 /* slots */
#define LONGEST_WAIT_NS 500000000

/* In a channel with stacks, this is at the end of each event's slot. */
struct __attribute__((packed)) trailer {
    uint32_t ticket; /* the number that its capture has too, or 0 if the event gets no stack */
    uint32_t place;  /* the offset in the record where the frames of `callchain` go, just past its length */
};

static const char *slot_at(const Stream *stream, uint64_t at)
{
    return ring_data(stream) + (at & (stream->ring_size - 1));
}

static bool is_event(const char *slot)
{
    return ((const struct record *)(slot + RING_HEADER))->size;
}

static const struct trailer *trailer_of(const char *slot)
{
    return (const void *)(slot + RING_HEADER + slot_length(slot) - sizeof(struct trailer));
}

static bool take_if_definition(Stream *stream, uint64_t at)
{
    const char *slot = slot_at(stream, at);
    const struct capture_head *head = (const void *)(slot + RING_HEADER);

    if (head->type != RECORD_DEFINITION || at < stream->defined_until)
        return true;
    stream->defined_until = at + 1;
    return take_definition(stream->capturer, head, slot_length(slot));
}

/* Find the capture of the event at `at`. The capture is lost if the same thread's next event comes first. */
static enum joined find_capture(Stream *stream, uint64_t at, Capture *capture)
{
    const char *slot = slot_at(stream, at);
    uint64_t time = ((const struct record *)(slot + RING_HEADER))->header.timestamp;
    uint64_t end = __atomic_load_n(stream->producer, __ATOMIC_ACQUIRE);
    uint32_t ticket = trailer_of(slot)->ticket, length = slot_length(slot);

    *capture = (Capture){.is_lost = true};
    for (int seen = 0; seen < FURTHEST_CAPTURE; seen++) {
        at += slot_size(length);
        slot = slot_at(stream, at);
        if (at >= end || (length = slot_length(slot)) & RING_BUSY) {
            if (stream_now(stream) < time + LONGEST_WAIT_NS)
                return JOIN_LATER;
            break;
        }
        if (length & RING_DISCARDED)
            continue;
        if (is_event(slot)) {
            if (trailer_of(slot)->ticket == ticket)
                break;
            continue;
        }
        const struct capture_head *head = (const void *)(slot + RING_HEADER);
        if (!take_if_definition(stream, at))
            return JOIN_FAILED;
        if (head->type == RECORD_DEFINITION || head->ticket != ticket)
            continue;
        if (head->type == RECORD_CAPTURE && !read_capture(stream->capturer, head, length, capture))
            return JOIN_FAILED;
        break;
    }
    stream->stacks_lost += !capture->given;
    capture->time = time;
    return JOINED;
}

enum joined join_stack(Stream *stream, uint64_t at, struct workspace *space, const struct record **event)
{
    const char *slot = slot_at(stream, at), *bytes = slot + RING_HEADER;
    StackBuilder *builder = (StackBuilder *)stream->builder;
    uint64_t words[MAX_STACK_WORDS];
    Capture capture;

    if (!is_event(slot))
        return take_if_definition(stream, at) ? JOIN_NO_EVENT : JOIN_FAILED;
    *event = (const void *)bytes;
    if (!trailer_of(slot)->ticket)
        return JOINED;
    enum joined found = find_capture(stream, at, &capture);
    if (found != JOINED)
        return found;
    int built = builder->build(builder, &capture, words);
    if (built < 0)
        return JOIN_FAILED;

    size_t place = trailer_of(slot)->place, size = offsetof(struct record, header) + (*event)->size;
    uint32_t count = Py_MIN((size_t)built, (UINT16_MAX - (*event)->size) / sizeof *words);
    struct record *whole = memcpy(space->event, bytes, place);
    memcpy(space->event + place - sizeof count, &count, sizeof count);
    memcpy(space->event + place, words, count * sizeof *words);
    memcpy(space->event + place + count * sizeof *words, bytes + place, size - place);
    whole->size += count * sizeof *words;
    *event = whole;
    return JOINED;
}
