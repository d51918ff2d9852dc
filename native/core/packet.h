/* The fixed parts of our packets and events, as trace/model.py declares them. */
#pragma once
#include <stdint.h>

#include "base/unread.h"

#define CTF_MAGIC 0xC1FC1FC1u

/* PACKET_HEADER followed by PACKET_CONTEXT. Sizes are in bits. events_discarded is a running total for the stream. */
struct packet {
    uint32_t magic, stream_id;
    uint64_t stream_instance_id;
    uint64_t timestamp_begin, timestamp_end, content_size, packet_size, events_discarded;
};

/* PACKET_HEADER, then CPU_PACKET_CONTEXT. */
struct __attribute__((packed)) cpu_packet {
    struct packet packet;
    uint64_t packet_seq_num;
    uint32_t cpu_id;
};

struct __attribute__((packed)) event_header {
    uint16_t id;
    uint64_t timestamp;
};
