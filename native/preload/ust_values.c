/* Get the values that filters look at, from the payload or, for `nowrite` fields, from the probe's arguments. */
#include <string.h>

#include "ust_fields.h"

static size_t size_of_argument(const struct ust_field *field)
{
    if (field->is_length)
        return 0;
    return field->type->kind == UST_ARRAY || field->type->kind == UST_SEQUENCE ? 16 : 8;
}

size_t ust_size_of_arguments(const struct ust_class *class)
{
    bool is_needed = false;
    size_t size = 0;

    for (size_t i = 0; i < class->field_count; i++) {
        is_needed |= class->fields[i]->is_only_for_filters;
        size += size_of_argument(class->fields[i]);
    }
    return is_needed ? size : 0;
}

static struct integer_format format_of(const struct ust_type *type)
{
    type = type->kind == UST_ENUM ? type->enumeration.integer : type;
    return (struct integer_format){type->integer.bits / 8, type->integer.is_signed, type->integer.is_reversed};
}

static struct value read_list(const struct ust_type *type, const char *start, size_t count, size_t *size)
{
    bool is_array = type->kind == UST_ARRAY;
    struct integer_format element = format_of(is_array ? type->array.element : type->sequence.element);

    if (is_array ? type->array.is_text : type->sequence.is_text) {
        *size = count;
        return (struct value){.text = start, .length = start ? strnlen(start, count) : 0, .code = CODE_BYTES};
    }
    *size = count * element.size;
    return (struct value){.text = start, .length = count, .code = CODE_INTEGERS, .element = element};
}

/* `before` is the value of the field before, which for a sequence is its length. */
static struct value read_stored(const struct ust_type *type, const char *start, uint64_t before, size_t *size)
{
    struct value value = {.code = CODE_DOUBLE};
    float single;

    switch (type->kind) {
    case UST_STRING:
        *size = strlen(start) + 1;
        return value_text(start, *size - 1);
    case UST_FLOAT:
        if ((*size = (type->real.exponent_bits + type->real.mantissa_bits) / 8) == sizeof single)
            value.real = *(float *)memcpy(&single, start, sizeof single);
        else
            memcpy(&value.real, start, sizeof value.real);
        return value;
    case UST_ARRAY:
    case UST_SEQUENCE:
        return read_list(type, start, type->kind == UST_ARRAY ? type->array.length : before, size);
    default:
        *size = format_of(type).size;
        return value_of_integer(start, format_of(type));
    }
}

static struct value read_argument(const struct ust_field *field, const char *start)
{
    const struct ust_type *type = field->type;
    uint64_t words[2] = {0};
    size_t size;

    memcpy(words, start, size_of_argument(field));
    switch (type->kind) {
    case UST_STRING:
        return value_text((const char *)words[0], strlen((const char *)words[0]));
    case UST_FLOAT:
        return value_number(CODE_DOUBLE, words[0]);
    case UST_ARRAY:
    case UST_SEQUENCE:
        return read_list(type, (const char *)words[1], words[0], &size);
    default:
        if (field->is_length)
            return value_number(CODE_NONE, 0);
        return value_number(format_of(type).is_signed ? CODE_S64 : CODE_U64, words[0]);
    }
}

void ust_read_values(struct value *values, const struct ust_class *class, const char *payload, const char *arguments)
{
    for (size_t i = 0, offset = 0; i < class->field_count; offset += size_of_argument(class->fields[i++])) {
        size_t size = 0;

        if (class->fields[i]->is_only_for_filters)
            values[i] = read_argument(class->fields[i], arguments + offset);
        else
            values[i] = read_stored(class->fields[i]->type, payload, i ? values[i - 1].integer : 0, &size);
        payload += size;
    }
}
