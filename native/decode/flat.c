/* Work out where a flat event's fields are. */
#include "flat.h"

#define MAX_FLAT_TEXT 4096
#define MAX_SIMPLE_ID UINT16_MAX

static bool is_flat_number(const Field *field)
{
    bool is_number = field->kind == INTEGER || (field->kind == FLOAT && field->bits == 64);
    return is_number && field->bits % 8 == 0 && !field->big_endian && field->store == NO_REGISTER;
}

bool flat_plan(Flat *flat, const StreamClass *stream, const EventClass *class)
{
    const Field *scopes[] = {stream->event_context, class->context, class->payload};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(scopes); i++)
        if (scopes[i] && scopes[i]->align > 8)
            return false;
    flat->place_count = class->field_count - class->packet_end;
    for (uint32_t slot = class->packet_end, texts = 0; slot < class->field_count; slot++) {
        const Field *field = class->fields[slot];
        Place place = {
            .segment = flat->string_count, .offset = flat->sizes[flat->string_count], .slot = slot};
        if (field->decoding == SPECIAL) {
            return false;
        } else if (is_flat_number(field)) {
            place.mask = low_bits(field->bits);
            place.sign = field->is_signed ? place.mask / 2 + 1 : 0;
            place.size = field->bits / 8;
        } else if (field->kind == TEXT && field->source == NO_REGISTER && field->length <= MAX_FLAT_TEXT) {
            place.size = field->length;
        } else if (field->kind == STRING && flat->string_count + 1 < MAX_SEGMENTS) {
            place.is_string = true;
            flat->string_count++;
        } else {
            return false;
        }
        flat->sizes[place.segment] += place.size;
        flat->places[place.mask ? flat->number_count++ : flat->place_count - ++texts] = place;
    }
    /* An event of size 0 is damage, which only the slow path reports. */
    return flat->string_count || flat->sizes[0] || (stream->event_header && stream->event_header->least_bits);
}

static bool is_plain(const Field *field)
{
    return field->decoding == INTEGER && !field->big_endian && !field->is_signed;
}

SimpleHeader flat_header(const StreamClass *stream)
{
    const Field *header = stream->event_header;
    if (!header || header->member_count != 2 || header->align != 8 || stream->frequency != NS_PER_S)
        return (SimpleHeader){0};
    const Field *id = &header->members[0], *time = &header->members[1];
    uint64_t last_id = UINT64_MAX, start = aligned(id->bits, time->align);
    if (time->kind == VARIANT && time->source == EVENT_ID && time->range_count && time->ranges->low == 0) {
        const Field *option = &time->members[time->ranges->option];
        if (option->kind != STRUCT || option->member_count != 1 || option->align > 8)
            return (SimpleHeader){0};
        last_id = time->ranges->high;
        start = aligned(id->bits, option->align);
        time = option->members;
    }
    if (!is_plain(id) || id->store != EVENT_ID || id->is_clock || !is_plain(time) || !time->is_clock ||
        time->store != NO_REGISTER || start % 8 + time->bits > 64)
        return (SimpleHeader){0};
    uint64_t count = 0;
    for (uint32_t i = 0; i < stream->event_count && stream->events[i].id <= Py_MIN(last_id, MAX_SIMPLE_ID);
         i++)
        count = stream->events[i].id + 1;
    return (SimpleHeader){
        .id_mask = low_bits(id->bits),
        .id_count = count,
        .time_mask = low_bits(time->bits),
        .time_byte = start / 8,
        .time_shift = start % 8,
        .bits = start + time->bits,
    };
}
