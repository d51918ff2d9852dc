/* Decode fields from the bytes in memory. */
#pragma once
#include "layout.h"

#define SLACK 16              /* readable bytes that must follow the data, for wide loads */
#define MAX_VALUES (1u << 24) /* array items and nested fields in one event */
#define MAX_EMPTY_ITEMS 4096u /* array items that take no bits, in one event */

#define NS_PER_S 1000000000
#define HIGH_BITS 0x8080808080808080u

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

typedef enum {
    DECODED,
    NEEDS_BYTES,  /* It goes past `limit`, to `needed` at least. */
    NEEDS_VALUES, /* The arena must hold `needed`. */
    BAD_TAG,
    TOO_MANY_VALUES,
} Outcome;

/* Room for the items of arrays, structures and variants. */
typedef struct {
    Value *values;
    size_t capacity;
} Arena;

/* Positions are in bits from the start of the packet, as alignment is. */
typedef struct {
    uintptr_t origin;                      /* where the packet's first byte would be */
    uint64_t position, limit, end, needed; /* `limit` ends what is in memory, and `end` the content */
    uint64_t clock;
    uint64_t *registers;
    Arena *arena;
    size_t used, empty_items;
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

/* A narrow timestamp gives the clock's low bits, which have wrapped if they went down. */
static inline uint64_t moved_clock(uint64_t clock, uint64_t mask, uint64_t timestamp)
{
    return clock + ((timestamp - clock) & mask);
}
