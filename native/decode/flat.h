/* The fast path for flat events.
 *
 * An event is flat if it has only text and little-endian numbers of whole bytes, with no padding. Most events are.
 * Each string that ends at a NUL divides such an event into segments of fixed size. Once the start of each segment
 * is known, every field is at a constant offset from one of them.
 */
#pragma once
#include "values.h"

#define MAX_SEGMENTS 16

/* Where one field of a flat event is. */
typedef struct {
    uint64_t mask, sign; /* a number's bits, and its sign bit if it is signed; both 0 for text */
    uint32_t segment, offset, slot;
    uint32_t size; /* in bytes; a string ends where the next segment begins */
    bool is_string;
} Place;

typedef struct Flat {
    uint32_t string_count, number_count, place_count;
    uint32_t sizes[MAX_SEGMENTS];
    Place places[]; /* the numbers, then the texts */
} Flat;

/* Work out the places of a class's fields. Returns false if the class is not flat. */
bool flat_plan(Flat *, const StreamClass *, const EventClass *);

/* Describe a stream's event header, but leave `classes` unset. `id_count` is 0 if the header is not simple. */
SimpleHeader flat_header(const StreamClass *);

/* Read an event's header, and move past it. Returns the event's class, or NULL if the header is not simple or is not
 * all in memory. */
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

/* Test 8 bytes for a NUL. The result is 0 if there is none. Otherwise its lowest set bit is in the first NUL. */
static inline uint64_t find_nul(uintptr_t address)
{
    uint64_t word = load_le64(address);
    return (word - 0x0101010101010101) & ~word & HIGH_BITS;
}

/* The offset of the first NUL. If there is none before `most`, the result is `most` or more. It may read SLACK. */
static inline size_t text_size(const char *text, size_t most)
{
    for (size_t i = 0; i < most; i += 8) {
        uint64_t nul = find_nul((uintptr_t)text + i);
        if (nul)
            return i + (unsigned)__builtin_ctzll(nul) / 8;
    }
    return most;
}

/* Find where each segment starts, for an event whose fields start `header_size` bytes after the address `at`. Returns
 * the address after the event, or 0 if that is past `limit`. `string_count` is the Flat's own: a constant there gives
 * faster code.
 *
 * The next event cannot be found before this one is, so each step that changes `at` adds to the time of a run. That
 * is why sizes are added to each other before they are added to `at`.
 */
static inline uintptr_t flat_find(const Flat *flat, uint32_t string_count, uintptr_t at, uint32_t header_size,
                                  uintptr_t limit, const char **starts)
{
    starts[0] = (const char *)at + header_size;
    at += header_size + flat->sizes[0];
    for (uint32_t i = 1; i <= string_count; i++) {
        uint64_t nul;
        for (;; at += 8) {
            if (unlikely(at >= limit))
                return 0;
            if ((nul = find_nul(at)))
                break;
        }
        uint32_t before_nul = (unsigned)__builtin_ctzll(nul) / 8;
        starts[i] = (const char *)at + before_nul + 1;
        at += before_nul + (1 + flat->sizes[i]);
    }
    return likely(at <= limit) ? at : 0;
}

/* The same for the event at the input's position, which moves past it. Returns false if it is not all in memory. */
static inline bool flat_locate(const Flat *flat, Input *in, const char **starts)
{
    if (unlikely(in->position % 8 || in->position > in->limit))
        return false;
    uintptr_t start = in->origin + in->position / 8;
    uintptr_t end = flat_find(flat, flat->string_count, start, 0, in->origin + in->limit / 8, starts);
    if (unlikely(!end))
        return false;
    in->position += (end - start) * 8;
    return true;
}

static inline uint64_t flat_number(const Place *place, const char *const *starts)
{
    return ((load_le64((uintptr_t)starts[place->segment] + place->offset) & place->mask) ^ place->sign) -
           place->sign;
}

static inline Value flat_text(const Place *place, const char *const *starts)
{
    const char *text = starts[place->segment] + place->offset;
    if (place->is_string)
        return (Value){.text = text, .size = starts[place->segment + 1] - text - 1};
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
