/* Protobuf's wire format, with the numbers of the fields in Perfetto's protos. */
#pragma once
#include "drawing.h"
#include <endian.h>

enum { TRACE_PACKET = 1 };
enum { PACKET_FTRACE = 1, PACKET_TIME = 8, PACKET_SEQUENCE = 10, PACKET_TRACK_EVENT = 11, PACKET_INTERNED = 12,
       PACKET_TRACK = 60, PACKET_SAMPLE = 66, PACKET_MACHINE = 98 };
enum { TRACK_UUID = 1, TRACK_NAME = 2, TRACK_PARENT = 5 };
enum { EVENT_ARGUMENT = 4, EVENT_TYPE = 9, EVENT_NAME_ID = 10, EVENT_TRACK = 11, EVENT_NAME = 23, EVENT_COUNT = 30,
       EVENT_FLOAT_COUNT = 44 };
enum { TYPE_BEGIN = 1, TYPE_END, TYPE_INSTANT, TYPE_COUNTER };
enum { ARGUMENT_KEY = 1, ARGUMENT_BOOL, ARGUMENT_UINT, ARGUMENT_INT, ARGUMENT_FLOAT, ARGUMENT_TEXT,
       ARGUMENT_TEXT_ID = 17 };
enum { INTERNED_EVENT_NAME = 2, INTERNED_ID = 1, INTERNED_TEXT = 2 };
enum { SAMPLE_CPU = 1, SAMPLE_PID, SAMPLE_TID, SAMPLE_STACK };
enum { BUNDLE_CPU = 1, BUNDLE_EVENT };
enum { FTRACE_TIME = 1, FTRACE_TID, FTRACE_SWITCH = 4, FTRACE_WAKING = 20 };
enum { SWITCH_COMM = 1, SWITCH_TID, SWITCH_PRIORITY, SWITCH_STATE, SWITCH_NEXT_COMM, SWITCH_NEXT_TID,
       SWITCH_NEXT_PRIORITY };
enum { WAKING_COMM = 1, WAKING_TID, WAKING_PRIORITY, WAKING_CPU = 5 };

enum { WIRE_VARINT = 0, WIRE_FIXED64 = 1, WIRE_BYTES = 2, FIELD_ROOM = 16 };

static inline uint8_t *room(Drawing *self, Buffer *buffer, size_t size)
{
    if (__builtin_expect(size > buffer->size - buffer->used, 0))
        buffer_grow(self, buffer, size);
    return buffer->bytes + buffer->used;
}

static inline uint8_t *varint(uint8_t *at, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        *at++ = number | 0x80;
    *at = number;
    return at + 1;
}

static inline uint64_t read_varint(const uint8_t **at)
{
    uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
        uint8_t byte = *(*at)++;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
}

static inline void put_number(Drawing *self, Buffer *buffer, int field, uint64_t number)
{
    buffer->used = varint(varint(room(self, buffer, FIELD_ROOM), field << 3 | WIRE_VARINT), number) - buffer->bytes;
}

static inline void put_raw(Drawing *self, Buffer *buffer, const void *bytes, size_t size)
{
    if (size)
        memcpy(room(self, buffer, size), bytes, size);
    buffer->used += size;
}

static inline void put_float(Drawing *self, Buffer *buffer, int field, double number)
{
    uint64_t bits = htole64((Value){.f = number}.u);
    buffer->used = varint(room(self, buffer, FIELD_ROOM), field << 3 | WIRE_FIXED64) - buffer->bytes;
    put_raw(self, buffer, &bits, sizeof bits);
}

/* Begin a field that has a length. Give the result to `end_field`. */
static inline size_t begin_field(Drawing *self, Buffer *buffer, int field)
{
    return buffer->used = varint(room(self, buffer, FIELD_ROOM), field << 3 | WIRE_BYTES) + 1 - buffer->bytes;
}

/* `begin_field` left one byte for the length. If the length needs more, the content is moved. */
static inline void end_field(Drawing *self, Buffer *buffer, size_t start)
{
    size_t size = buffer->used - start;
    if (size >= 0x80) {
        size_t more = (63 - __builtin_clzll(size)) / 7;
        room(self, buffer, more);
        memmove(buffer->bytes + start + more, buffer->bytes + start, size);
        buffer->used += more;
    }
    varint(buffer->bytes + start - 1, size);
}

static inline Buffer *emptied(Buffer *buffer)
{
    buffer->used = 0;
    return buffer;
}
