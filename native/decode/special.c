/* Decode the fields that only CTF 2 has. They are kept apart so that they do not slow down the common fields. */
#include "values.h"

#define REPLACEMENT 0xFFFD

static uint64_t reversed(uint64_t word, const Field *field)
{
    word = __builtin_bswap64(word);
    word = (word & 0x0F0F0F0F0F0F0F0F) << 4 | (word >> 4 & 0x0F0F0F0F0F0F0F0F);
    word = (word & 0x3333333333333333) << 2 | (word >> 2 & 0x3333333333333333);
    word = (word & 0x5555555555555555) << 1 | (word >> 1 & 0x5555555555555555);
    unsigned spare = 64 - field->bits;
    return field->is_signed ? (uint64_t)((int64_t)word >> spare) : word >> spare;
}

static Outcome read_fixed(Input *in, const Field *field, uint64_t position, uint64_t *word)
{
    if (field->checks_order) {
        if (position % 8 && position == in->order_end && field->big_endian != in->was_big_endian)
            return MIXED_ORDERS;
        in->order_end = in->position;
        in->was_big_endian = field->big_endian;
    }
    *word = read_bits(in, field, position);
    if (field->is_reversed)
        *word = reversed(*word, field);
    return DECODED;
}

/* LEB128: seven bits in each byte, lowest first, until a byte whose highest bit is clear. */
static Outcome read_variable(Input *in, const Field *field, uint64_t *word, unsigned *bits)
{
    uint8_t byte;
    *word = *bits = 0;
    do {
        if (in->position + 8 > in->limit)
            return needs_bytes(in, in->position + 8);
        byte = *(const uint8_t *)(in->origin + in->position / 8);
        /* The tenth byte has room for one bit, and its sign. */
        if (*bits == 63 && byte != 0 && byte != (field->is_signed ? 0x7F : 1))
            return TOO_WIDE;
        *word |= (uint64_t)(byte & 0x7F) << *bits;
        *bits = Py_MIN(*bits + 7, 64);
        in->position += 8;
    } while (byte & 0x80);
    if (field->is_signed && byte & 0x40)
        *word |= ~low_bits(*bits);
    return DECODED;
}

static Outcome decode_integer(Input *in, const Field *field, Value *value, uint64_t position)
{
    unsigned bits = field->bits;
    Outcome outcome = field->is_variable ? read_variable(in, field, &value->u, &bits)
                                         : read_fixed(in, field, position, &value->u);
    if (outcome != DECODED)
        return outcome;
    if (field->form == BOOLEAN)
        value->u = value->u != 0;
    if (field->store != NO_REGISTER)
        in->registers[field->store] = value->u;
    for (uint32_t i = 0; i < field->copy_count; i++) {
        in->registers[field->copies[i]] = value->u;
        if (field->copies[i] < ROLES)
            in->role_bits[field->copies[i]] = field->bits;
    }
    if (field->is_clock)
        in->clock = moved_clock(in->clock, low_bits(bits), value->u);
    return DECODED;
}

static double from_half(uint64_t word)
{
    unsigned exponent = word >> 10 & 31, fraction = word & 1023;
    double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? fraction * 0x1p-24
                                  : (fraction + 1024) * 0x1p-25 * (1u << exponent);
    return word >> 15 ? -size : size;
}

static Outcome decode_float(Input *in, const Field *field, Value *value, uint64_t position)
{
    uint64_t word;
    Outcome outcome = read_fixed(in, field, position, &word);
    if (outcome == DECODED)
        value->f = field->bits == 16 ? from_half(word) : to_double(word, field->bits);
    return outcome;
}

static uint32_t code_unit(const Field *field, const uint8_t *bytes)
{
    uint32_t unit = 0;
    for (unsigned i = 0; i < field->unit; i++)
        unit = unit << 8 | bytes[field->big_endian ? i : field->unit - 1 - i];
    return unit;
}

/* The size in bytes of UTF-16 or UTF-32 text, up to its first code unit that is 0. */
static size_t wide_size(const Field *field, const uint8_t *bytes, size_t most)
{
    for (size_t at = 0; at + field->unit <= most; at += field->unit)
        if (!code_unit(field, bytes + at))
            return at;
    return most;
}

static char *put_character(char *to, uint32_t code)
{
    static const uint8_t FIRST[] = {0, 0xC0, 0xE0, 0xF0};
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000))
        code = REPLACEMENT;
    unsigned more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = FIRST[more] | code >> 6 * more;
    while (more--)
        *to++ = 0x80 | (code >> 6 * more & 0x3F);
    return to;
}

/* Convert UTF-16 or UTF-32 to UTF-8, which is stored in the arena. */
static Outcome transcode(Input *in, const Field *field, const uint8_t *bytes, size_t size, Value *value)
{
    Value *room;
    Outcome outcome = reserve(in, (size * 3 / 2 + 3 + SLACK) / sizeof(Value) + 1, &room);
    if (outcome != DECODED)
        return outcome;
    char *to = (char *)room;
    for (size_t at = 0; at < size; at += field->unit) {
        uint32_t code = at + field->unit <= size ? code_unit(field, bytes + at) : REPLACEMENT;
        if (field->unit == 2 && code >> 10 == 0xD800 >> 10 && at + 4 <= size) {
            uint32_t low = code_unit(field, bytes + at + 2);
            if (low >> 10 == 0xDC00 >> 10)
                code = 0x10000 + ((code & 1023) << 10 | (low & 1023)), at += 2;
        }
        to = put_character(to, code);
    }
    *value = (Value){.text = (char *)room, .size = to - (char *)room};
    return DECODED;
}

static Outcome decode_bytes(Input *in, const Field *field, Value *value, uint64_t position)
{
    const uint8_t *bytes = (const uint8_t *)(in->origin + position / 8);
    uint64_t size = field->kind == STRING ? wide_size(field, bytes, (in->limit - position) / 8) + field->unit
                                          : length_of(in, field);
    uint64_t end = end_of(position, size, 8);
    if (end > in->limit)
        return needs_bytes(in, field->kind == STRING ? (in->limit & ~(uint64_t)7) + 8 : end);
    in->position = end;
    if (field->kind != BLOB)
        return transcode(in, field, bytes, wide_size(field, bytes, size), value);
    *value = (Value){.text = (const char *)bytes, .size = size};
    return field->expected && memcmp(bytes, field->expected, size) ? WRONG_UUID : DECODED;
}

Outcome decode_special(Input *in, const Field *field, Value *value, uint64_t position)
{
    switch (field->kind) {
    case INTEGER:
        return decode_integer(in, field, value, position);
    case FLOAT:
        return decode_float(in, field, value, position);
    case ABSENT:
        /* If an absent field gives a length, its register must not keep the value from an earlier event. No packet
         * is long enough for this value, so any use of it is reported as damage. */
        for (uint32_t i = 0; i < field->copy_count; i++)
            in->registers[field->copies[i]] = UINT64_MAX;
        *value = (Value){0};
        return DECODED;
    default:
        return decode_bytes(in, field, value, position);
    }
}
