/* Decode fields from the bytes in memory. */
#pragma once
#include "layout.h"

#define SLACK 16              /* Every buffer has this many spare bytes at its end, for wide loads. */
#define MAX_VALUES (1u << 24) /* array items and nested fields in one event */
#define MAX_EMPTY_ITEMS 4096u /* array items that take no bits, in one event */

#define NS_PER_S 1000000000
#define HIGH_BITS 0x8080808080808080u

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

typedef enum {
    DECODED,
    NEEDS_BYTES,  /* The field goes past `limit`, at least as far as `needed`. */
    NEEDS_VALUES, /* The arena is too small. It must hold `needed` values. */
    BAD_TAG,
    TOO_MANY_VALUES,
    TOO_WIDE,
    MIXED_ORDERS,
    WRONG_UUID,
} Outcome;

/* Room for the items of arrays, structures and variants. */
typedef struct {
    Value *values;
    size_t capacity;
} Arena;

/* The state of decoding. Positions are in bits from the start of the packet, because alignment counts from there. */
typedef struct {
    uintptr_t origin;                      /* the address of the packet's start, which may be outside the window */
    /* `limit` is the end of what is in memory, and `end` is the end of the packet's content. */
    uint64_t position, limit, end, needed;
    uint64_t clock;
    uint64_t *registers;
    Arena *arena;
    size_t used, empty_items;
    uint8_t *role_bits; /* the stream's `role_bits` */
    uint64_t order_end; /* where the last field that checks its byte order ended */
    bool was_big_endian;
} Input;

Outcome decode_field(Input *, const Field *, Value *);

/* Decode a structure's members into the caller's values. */
Outcome decode_members(Input *, const Field *, Value *);

static inline uint64_t load_le64(uintptr_t address)
{
    uint64_t word;
    memcpy(&word, (const void *)address, sizeof word);
    return le64toh(word);
}

static inline uint64_t aligned(uint64_t position, uint32_t align)
{
    return (position + align - 1) & -(uint64_t)align;
}

static inline uint64_t low_bits(unsigned count)
{
    return UINT64_MAX >> (64 - count);
}

/* The clock after a timestamp. A narrow timestamp has only the clock's low bits. If they went down, they wrapped. */
static inline uint64_t moved_clock(uint64_t clock, uint64_t mask, uint64_t timestamp)
{
    return clock + ((timestamp - clock) & mask);
}

/* values.c and special.c share the functions below. */

/* Little-endian fields fill a byte from its lowest bit, and big-endian ones from its highest. */
static inline uint64_t read_bits(const Input *in, const Field *field, uint64_t position)
{
    uintptr_t address = in->origin + position / 8;
    unsigned skip = position % 8, spare = 64 - field->bits;
    uint64_t word = load_le64(address), ninth = ((const uint8_t *)address)[8];
    if (field->big_endian)
        word = __builtin_bswap64(word) << skip | ninth >> (8 - skip);
    else
        word = (word >> skip | ninth << (63 - skip) << 1) << spare;
    return field->is_signed ? (uint64_t)((int64_t)word >> spare) : word >> spare;
}

static inline Outcome needs_bytes(Input *in, uint64_t position)
{
    in->needed = position;
    return NEEDS_BYTES;
}

static inline Outcome reserve(Input *in, uint64_t count, Value **items)
{
    if (count > MAX_VALUES - in->used)
        return TOO_MANY_VALUES;
    if (in->used + count > in->arena->capacity || !in->arena->values) {
        in->needed = in->used + count;
        return NEEDS_VALUES;
    }
    *items = in->arena->values + in->used;
    in->used += count;
    return DECODED;
}

static inline uint64_t length_of(const Input *in, const Field *field)
{
    return field->source == NO_REGISTER ? field->length : in->registers[field->source];
}

/* The position after `count` items of `bits` each, or UINT64_MAX if that could overflow. */
static inline uint64_t end_of(uint64_t position, uint64_t count, uint64_t bits)
{
    uint64_t size;
    return __builtin_mul_overflow(count, bits, &size) || size >> 62 ? UINT64_MAX : position + size;
}

static inline double to_double(uint64_t word, unsigned bits)
{
    union {
        uint32_t word;
        float number;
    } single = {word};
    return bits == 32 ? single.number : (Value){.u = word}.f;
}

/* Decode a field whose `decoding` is SPECIAL. It starts at `position`, and the input is already past its fixed bits. */
Outcome decode_special(Input *, const Field *, Value *, uint64_t position);
