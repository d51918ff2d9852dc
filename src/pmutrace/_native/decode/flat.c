/* Work out where a flat event's fields are. */
#include "flat.h"

#define MAX_FLAT_TEXT 4096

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
        Place place = {.stretch = flat->string_count, .offset = flat->sizes[flat->string_count], .slot = slot};
        if (is_flat_number(field)) {
            uint64_t top = (uint64_t)1 << (field->bits - 1);
            place.mask = top | (top - 1);
            place.sign = field->is_signed ? top : 0;
            place.size = field->bits / 8;
        } else if (field->kind == TEXT && field->source == NO_REGISTER && field->length <= MAX_FLAT_TEXT) {
            place.size = field->length;
        } else if (field->kind == STRING && flat->string_count + 1 < MAX_STRETCHES) {
            place.is_string = true;
            flat->string_count++;
        } else {
            return false;
        }
        flat->sizes[place.stretch] += place.size;
        flat->places[place.mask ? flat->number_count++ : flat->place_count - ++texts] = place;
    }
    /* An event must take some space, which only its header could then give it. */
    return flat->string_count || flat->sizes[0] || stream->has_simple_header;
}
