/* The layout of a BPF ring, and of the records that our programs put in it. */
#pragma once
#include "stream.h"

#include <unistd.h>

#define RING_BUSY (1u << 31)
#define RING_DISCARDED (1u << 30)
#define RING_HEADER 8

/* An event, as kernel/emit.py writes it. */
struct __attribute__((packed)) record {
    uint32_t lost; /* The low bits of this CPU's count of lost events. A rise shows where a gap is. */
    uint16_t size; /* of the event, from its header on */
    struct event_header header;
};

static inline const char *ring_data(const Stream *stream)
{
    return (const char *)stream->producer + getpagesize();
}

/* How many events have found the ring full. */
static inline uint64_t ring_lost(const Stream *stream)
{
    return stream->ring_lost ? __atomic_load_n(stream->ring_lost, __ATOMIC_RELAXED) : 0;
}

/* The length of the record in a slot, together with the flags RING_BUSY and RING_DISCARDED. */
static inline uint32_t slot_length(const char *slot)
{
    return __atomic_load_n((const uint32_t *)slot, __ATOMIC_ACQUIRE);
}

static inline uint32_t slot_size(uint32_t length)
{
    return ((length & ~RING_DISCARDED) + RING_HEADER + 7) & ~7u;
}
