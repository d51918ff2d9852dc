/* A growing run of bytes, with the ways to write values into it. */
#pragma once
#include "values.h"

typedef struct {
    char *bytes;
    size_t size, capacity;
    bool has_failed; /* for want of memory; what did not fit is dropped */
} Output;

bool output_grow(Output *, size_t more);

static inline bool output_reserve(Output *out, size_t more)
{
    return likely(out->capacity - out->size > more) || output_grow(out, more);
}

static inline void put(Output *out, const char *bytes, size_t size)
{
    if (output_reserve(out, size)) {
        memcpy(out->bytes + out->size, bytes, size);
        out->size += size;
    }
}

#define PUT(out, literal) put(out, literal, sizeof(literal) - 1)

/* In base 2, 8, 10 or 16, padded with zeros to `width`. */
static inline void put_digits(Output *out, uint64_t value, unsigned base, int width)
{
    char digits[64], *end = digits + sizeof digits, *start = end;
    do
        *--start = "0123456789ABCDEF"[value % base];
    while ((value /= base) || end - start < width);
    put(out, start, end - start);
}

static inline void put_decimal(Output *out, uint64_t value, bool is_signed)
{
    if (is_signed && (int64_t)value < 0) {
        PUT(out, "-");
        value = -value;
    }
    put_digits(out, value, 10, 1);
}

static inline void put_boolean(Output *out, bool value)
{
    put(out, value ? "true" : "false", value ? 4 : 5);
}

/* Text as valid UTF-8, with U+FFFD where Python's decoder would put it. */
void put_utf8(Output *, const char *text, size_t size);

void put_json_string(Output *, const char *text, size_t size);

/* A float needs the GIL. */
void put_json(Output *, const Field *, const Value *);

/* The bytes as an object, or an exception. The output is freed. */
PyObject *output_finish(Output *);

/* How much text a cursor gives at a time. */
#define TEXT_CHUNK ((size_t)60 << 10)
