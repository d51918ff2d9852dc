/* Encode values as the bytes of a stream. */
#pragma once
#include <string.h>

#include "counters/thread_counters.h"
#include "value.h"

static always_inline char *put(char *cursor, const void *bytes, size_t size)
{
    return (char *)memcpy(cursor, bytes, size) + size;
}

/* Copy a short string, for which a call of memcpy would cost more than the copying itself. */
static always_inline char *put_short(char *cursor, const char *bytes, size_t size)
{
    if (size < 8)
        return put(cursor, bytes, size);
    for (size_t at = 0; at + 8 < size; at += 8)
        put(cursor + at, bytes + at, 8);
    return put(cursor + size - 8, bytes + size - 8, 8);
}

static inline size_t value_size(const struct value *value)
{
    switch (value->code) {
    case CODE_BOOL:
        return 1;
    case CODE_S32:
    case CODE_U32:
        return 4;
    case CODE_STRING:
        return value->length + 1;
    case CODE_BYTES:
        return 4 + value->length;
    case CODE_PROCNAME:
        return PROCNAME_SIZE;
    default:
        return 8;
    }
}

/* Streams are little-endian, as every supported machine is. */
static inline char *put_value(char *cursor, const struct value *value, const struct thread_counters *counters)
{
    switch (value->code) {
    case CODE_BOOL:
        return put(cursor, &value->integer, 1);
    case CODE_S32:
    case CODE_U32:
        return put(cursor, &value->integer, 4);
    case CODE_STRING:
        return put(cursor, value->text, value->length + 1);
    case CODE_BYTES:
        return put(put(cursor, &value->length, 4), value->text, value->length);
    case CODE_PROCNAME:
        return put(cursor, value->text, PROCNAME_SIZE);
    case CODE_COUNTER:
        return put(cursor, &(uint64_t){counters ? counters_value(counters, value->integer) : COUNTER_UNREAD}, 8);
    default:
        return put(cursor, &value->integer, 8);
    }
}
