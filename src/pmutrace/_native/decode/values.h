/* Decode fields from the bytes in memory. */
#pragma once
#include "layout.h"

#define SLACK 16                /* readable bytes that must follow the data, for wide loads */
#define MAX_VALUES (1u << 24)   /* array items and nested fields in one event */
#define MAX_EMPTY_ITEMS 4096u   /* array items that take no bits, in one event */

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
    uintptr_t origin; /* where the packet's first byte would be */
    uint64_t position, limit, end, needed; /* `limit` ends what is in memory, and `end` the content */
    uint64_t clock;
    uint64_t *registers;
    Arena *arena;
    size_t used, empty_items;
} Input;

Outcome decode_field(Input *, const Field *, Value *);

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

static inline Outcome needs_bytes(Input *in, uint64_t position)
{
    in->needed = position;
    return NEEDS_BYTES;
}

/* Decode a structure's members into `values`. */
static inline __attribute__((always_inline)) Outcome decode_members(Input *in, const Field *scope, Value *values)
{
    uint64_t position = aligned(in->position, scope->align);
    if (unlikely(position > in->limit))
        return needs_bytes(in, position);
    const Field *field = scope->members, *end = field + scope->member_count;
    while (field < end) {
        uint32_t run = field->run;
        if (run) {
            position = aligned(position, field->align);
            uintptr_t start = in->origin + position / 8;
            position += field->run_bits;
            if (unlikely(position > in->limit))
                return needs_bytes(in, position);
            const Load *load = field->loads, *last = load + run;
            do
                values++->u = ((load_le64(start + load->offset) & load->mask) ^ load->sign) - load->sign;
            while (++load < last);
            field += run;
        } else {
            in->position = position;
            Outcome outcome = decode_field(in, field++, values++);
            if (unlikely(outcome != DECODED))
                return outcome;
            position = in->position;
        }
    }
    in->position = position;
    return DECODED;
}
