/* A buffer that grows, with functions that write values into it. */
#pragma once
#include "values.h"

typedef struct {
    char *bytes;
    size_t size, capacity;
    bool has_failed; /* Memory ran out, and what did not fit was dropped. */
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

/* Write a number in base 2, 8, 10 or 16, padded with zeros to `width` digits. */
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

/* Write text as valid UTF-8. Invalid bytes become U+FFFD, as in Python's decoder. */
void put_utf8(Output *, const char *text, size_t size);

void put_json_string(Output *, const char *text, size_t size);

/* The caller must hold the GIL, which is needed to write a float. */
void put_json(Output *, const Field *, const Value *);

/* Free the output, and return its content as `bytes`. Returns NULL, with an exception set, if anything failed. */
PyObject *output_finish(Output *);

/* How much text a cursor gives at a time. */
#define TEXT_CHUNK ((size_t)60 << 10)
