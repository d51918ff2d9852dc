/* Declare an event's fields as LTTng does, but with no padding between them. */
#include "tsdl.h"
#include "ust_fields.h"

static bool add_integer(struct text *text, const struct ust_type *type, bool is_text)
{
    if (type->kind != UST_INTEGER)
        return false;
    text_add(text, "integer { size = ");
    /* A probe writes one byte for each element of a text, whatever its type. */
    text_add_number(text, is_text ? 8 : type->integer.bits);
    text_add(text, type->integer.is_signed ? "; align = 8; signed = 1; base = " : "; align = 8; signed = 0; base = ");
    text_add_number(text, type->integer.base);
    text_add(text, is_text ? "; encoding = UTF8" : "");
    text_add(text, type->integer.is_reversed ? "; byte_order = be; }" : "; }");
    return true;
}

static void add_bound(struct text *text, struct ust_bound bound)
{
    bool is_negative = bound.is_signed && (long long)bound.value < 0;

    text_add(text, is_negative ? "-" : "");
    text_add_number(text, is_negative ? -bound.value : bound.value);
}

static bool add_enumeration(struct text *text, const struct ust_type *type)
{
    const struct ust_labels *labels = type->enumeration.labels;

    text_add(text, labels->count ? "enum : " : "");
    if (!add_integer(text, type->enumeration.integer, false))
        return false;
    for (unsigned i = 0; i < labels->count; i++) {
        const struct ust_label *label = labels->items[i];

        text_add(text, i ? ", " : " { ");
        tsdl_add_quoted(text, label->text);
        if (label->is_automatic)
            continue;
        text_add(text, " = ");
        add_bound(text, label->first);
        if (label->last.value != label->first.value) {
            text_add(text, " ... ");
            add_bound(text, label->last);
        }
    }
    text_add(text, labels->count ? " }" : "");
    return true;
}

static bool add_type(struct text *text, const struct ust_type *type)
{
    switch (type->kind) {
    case UST_STRING:
        text_add(text, "string");
        return true;
    case UST_FLOAT:
        text_add(text, "floating_point { exp_dig = ");
        text_add_number(text, type->real.exponent_bits);
        text_add(text, "; mant_dig = ");
        text_add_number(text, type->real.mantissa_bits);
        text_add(text, "; align = 8; }");
        return type->real.mantissa_bits != 0; /* LTTng has no long double either. */
    case UST_ENUM:
        return add_enumeration(text, type);
    case UST_ARRAY:
        return add_integer(text, type->array.element, type->array.is_text);
    case UST_SEQUENCE:
        return !type->sequence.length_name && add_integer(text, type->sequence.element, type->sequence.is_text);
    default:
        return add_integer(text, type, false);
    }
}

static bool add_field(struct text *text, const struct ust_field *const *place)
{
    const struct ust_type *type = (*place)->type;
    struct ust_type length;

    /* Declare every length as unsigned. babeltrace2 refuses a whole trace if one length is signed. */
    if ((*place)->is_length && type->kind == UST_INTEGER) {
        length = (struct ust_type){UST_INTEGER, .integer = {type->integer.bits, .base = 10}};
        type = &length;
    }
    text_add(text, "\t\t");
    if (!add_type(text, type))
        return false;
    tsdl_add_field_name(text, (*place)->name);
    if (type->kind == UST_ARRAY) {
        text_add(text, "[");
        text_add_number(text, type->array.length);
        text_add(text, "]");
    } else if (type->kind == UST_SEQUENCE) {
        text_add(text, "[_");
        text_add(text, place[-1]->name);
        text_add(text, "]");
    }
    text_add(text, ";\n");
    return true;
}

bool ust_add_layout(struct text *text, const struct ust_description *description, int level)
{
    const struct ust_class *class = description->class;

    text_add(text, "\tloglevel = ");
    text_add_number(text, level);
    if (description->model) {
        text_add(text, ";\n\tmodel.emf.uri = ");
        tsdl_add_quoted(text, *description->model);
    }
    text_add(text, ";\n\tfields := struct {\n");
    for (size_t i = 0; i < class->field_count; i++)
        if (!class->fields[i]->is_only_for_filters && !add_field(text, &class->fields[i]))
            return false;
    text_add(text, "\t};\n");
    return true;
}
