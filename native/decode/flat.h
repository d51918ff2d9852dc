/* The short way through an event of whole little-endian bytes with no padding, as most are.
 *
 * Strings cut such an event into stretches of fixed size. Once each stretch's start is known, every field
 * is at a constant offset from one of them.
 */
#pragma once
#include "values.h"

#define MAX_STRETCHES 16

typedef struct {
    uint64_t mask, sign; /* of a number */
    uint32_t stretch, offset, slot;
    uint32_t size; /* in bytes; a string ends where the next stretch begins */
    bool is_string;
} Place;

typedef struct Flat {
    uint32_t string_count, number_count, place_count;
    uint32_t sizes[MAX_STRETCHES];
    Place places[]; /* the numbers, then the texts */
} Flat;

/* Fill in a class's places. False if it is not flat. */
bool flat_plan(Flat *, const StreamClass *, const EventClass *);

/* A stream's simple header, without its `classes`. It serves no id if the header has another form. */
SimpleHeader flat_header(const StreamClass *);

/* Pass an event's header and give its class, or NULL if it is not simple or not all in memory. */
static inline const EventClass *read_simple_header(const StreamClass *class, Input *in, int64_t *time)
{
    const SimpleHeader *header = &class->simple;
    uint64_t position = aligned(in->position, 8);
    if (unlikely(!header->bits || position + header->bits > in->limit))
        return NULL;
    uintptr_t start = in->origin + position / 8;
    uint64_t id = load_le64(start) & header->id_mask;
    uint64_t clock =
        moved_clock(in->clock, header->time_mask, load_le64(start + header->time_byte) >> header->time_shift);
    if (unlikely(id >= header->id_count || !header->classes[id] ||
                 __builtin_add_overflow(clock, class->offset, time)))
        return NULL;
    in->clock = clock;
    in->position = position + header->bits;
    return header->classes[id];
}

/* The offset of the first NUL, or `most` or more if there is none before that. It reads into SLACK. */
static inline size_t text_size(const char *text, size_t most)
{
    for (size_t i = 0; i < most; i += 8) {
        uint64_t word = load_le64((uintptr_t)text + i),
                 nuls = (word - 0x0101010101010101) & ~word & HIGH_BITS;
        if (nuls)
            return i + (unsigned)__builtin_ctzll(nuls) / 8;
    }
    return most;
}

/* Find where each stretch starts, for an event whose fields start at the address `at`. Returns the address after the
 * event, or 0 if that is past `limit`. `string_count` is the Flat's own: a constant there gives faster code. */
static inline uintptr_t flat_find(const Flat *flat, uint32_t string_count, uintptr_t at, uintptr_t limit,
                                  const char **starts)
{
    for (uint32_t i = 0;; i++) {
        starts[i] = (const char *)at;
        if (unlikely((at += flat->sizes[i]) > limit))
            return 0;
        if (i == string_count)
            return at;
        at += text_size((const char *)at, limit - at) + 1;
    }
}

/* The same for the event at the input's position, which moves past it. Returns false if it is not all in memory. */
static inline bool flat_locate(const Flat *flat, Input *in, const char **starts)
{
    if (unlikely(in->position % 8 || in->position > in->limit))
        return false;
    uintptr_t start = in->origin + in->position / 8;
    uintptr_t end = flat_find(flat, flat->string_count, start, in->origin + in->limit / 8, starts);
    if (unlikely(!end))
        return false;
    in->position += (end - start) * 8;
    return true;
}

static inline uint64_t flat_number(const Place *place, const char *const *starts)
{
    return ((load_le64((uintptr_t)starts[place->stretch] + place->offset) & place->mask) ^ place->sign) -
           place->sign;
}

static inline Value flat_text(const Place *place, const char *const *starts)
{
    const char *text = starts[place->stretch] + place->offset;
    if (place->is_string)
        return (Value){.text = text, .size = starts[place->stretch + 1] - text - 1};
    size_t size = text_size(text, place->size);
    return (Value){.text = text, .size = size < place->size ? size : place->size};
}

static inline void flat_values(const Flat *flat, const char *const *starts, Value *restrict values)
{
    const Place *place = flat->places;
    for (const Place *end = place + flat->number_count; place < end; place++)
        values[place->slot].u = flat_number(place, starts);
    for (const Place *end = flat->places + flat->place_count; place < end; place++)
        values[place->slot] = flat_text(place, starts);
}
