/* What lies in a BPF ring. */
#pragma once
#include "stream.h"

#include <unistd.h>

#define RING_BUSY (1u << 31)
#define RING_DISCARDED (1u << 30)
#define RING_HEADER 8

/* What kernel/emit.py puts there. */
struct __attribute__((packed)) record {
    uint32_t lost; /* The low bits of this CPU's loss so far, which place a gap between two events. */
    uint16_t size; /* of the event, from its header on */
    struct event_header header;
};

static inline const char *ring_data(const Stream *stream)
{
    return (const char *)stream->producer + getpagesize();
}

/* The length of what is in a slot, with the flags above. */
static inline uint32_t slot_length(const char *slot)
{
    return __atomic_load_n((const uint32_t *)slot, __ATOMIC_ACQUIRE);
}

static inline uint32_t slot_size(uint32_t length)
{
    return ((length & ~RING_DISCARDED) + RING_HEADER + 7) & ~7u;
}
