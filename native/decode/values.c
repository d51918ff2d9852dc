/* Decode fields from the bytes in memory. */
#include "values.h"

static Outcome decode_array(Input *in, const Field *field, Value *value)
{
    const Field *element = field->members;
    uint64_t count = length_of(in, field), end = end_of(in->position, count, element->least_bits);
    if (end > in->limit)
        return needs_bytes(in, end);
    if (!element->least_bits && count > MAX_EMPTY_ITEMS + (in->end - in->position))
        return TOO_MANY_VALUES;
    Value *items;
    Outcome outcome = reserve(in, count, &items);
    if (outcome != DECODED)
        return outcome;
    *value = (Value){.items = items, .size = count};
    for (uint64_t i = 0; i < count && outcome == DECODED; i++) {
        uint64_t before = in->position;
        outcome = decode_field(in, element, &items[i]);
        if (outcome == DECODED && in->position == before && ++in->empty_items > MAX_EMPTY_ITEMS)
            return TOO_MANY_VALUES;
    }
    return outcome;
}

Outcome decode_members(Input *in, const Field *scope, Value *values)
{
    if ((in->position = aligned(in->position, scope->align)) > in->limit)
        return needs_bytes(in, in->position);
    Outcome outcome = DECODED;
    for (uint32_t i = 0; i < scope->member_count && outcome == DECODED; i++)
        outcome = decode_field(in, &scope->members[i], &values[i]);
    return outcome;
}

static Outcome decode_struct(Input *in, const Field *field, Value *value)
{
    Value *items;
    Outcome outcome = reserve(in, field->member_count, &items);
    if (outcome != DECODED)
        return outcome;
    *value = (Value){.items = items, .size = field->member_count};
    return decode_members(in, field, items);
}

static Outcome decode_variant(Input *in, const Field *field, Value *value)
{
    for (const Range *range = field->ranges; range != field->ranges + field->range_count; range++) {
        if (!range_holds(field, range, in->registers[field->source]))
            continue;
        Value *item;
        Outcome outcome = reserve(in, 1, &item);
        if (outcome != DECODED)
            return outcome;
        *value = (Value){.items = item, .size = range->option};
        return decode_field(in, &field->members[range->option], item);
    }
    return BAD_TAG;
}

Outcome decode_field(Input *in, const Field *field, Value *value)
{
    uint64_t position = aligned(in->position, field->align), end = position + field->fixed_bits;
    if (unlikely(end > in->limit))
        return needs_bytes(in, end);
    const char *text = (const char *)(in->origin + position / 8), *nul;
    in->position = end;
    switch (field->decoding) {
    case INTEGER:
        value->u = read_bits(in, field, position);
        if (field->store != NO_REGISTER)
            in->registers[field->store] = value->u;
        if (field->is_clock)
            in->clock = moved_clock(in->clock, low_bits(field->bits), value->u);
        return DECODED;
    case FLOAT:
        value->f = to_double(read_bits(in, field, position), field->bits);
        return DECODED;
    case STRING:
        if (!(nul = memchr(text, 0, (in->limit - position) / 8)))
            return needs_bytes(in, (in->limit & ~(uint64_t)7) + 8);
        *value = (Value){.text = text, .size = nul - text};
        in->position += (nul - text + 1) * 8;
        return DECODED;
    case TEXT:
        if ((end = end_of(position, length_of(in, field), 8)) > in->limit)
            return needs_bytes(in, end);
        *value = (Value){.text = text, .size = strnlen(text, (end - position) / 8)};
        in->position = end;
        return DECODED;
    case ARRAY:
        return decode_array(in, field, value);
    case STRUCT:
        return decode_struct(in, field, value);
    case VARIANT:
        return decode_variant(in, field, value);
    default:
        return decode_special(in, field, value, position);
    }
}
