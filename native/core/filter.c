/* Evaluate a filter. If it meets a missing value or a wrong type, it rejects the event. */
#include "filter.h"

#include <math.h>
#include <string.h>

const char *const operation_names[OPERATIONS] = {
    "integer", "real", "field", "context", "element", "match", "!", "~", "-", "||", "&&",
    "==", "!=", "<", "<=", ">", ">=", "|", "^", "&", "<<", ">>",
};

struct operand {
    enum { FAILED, UNSIGNED, SIGNED, REAL, TEXT, BYTES } type;
    uint32_t length;
    union {
        uint64_t bits;
        double real;
        const char *text;
    };
};

static const struct operand failed = {FAILED};

static struct operand integer(uint64_t bits, bool is_signed)
{
    return (struct operand){is_signed ? SIGNED : UNSIGNED, .bits = bits};
}

static struct operand truth(bool holds)
{
    return integer(holds, false);
}

static bool is_integer(struct operand operand)
{
    return operand.type == UNSIGNED || operand.type == SIGNED;
}

static bool is_number(struct operand operand)
{
    return is_integer(operand) || operand.type == REAL;
}

static bool is_true(struct operand number)
{
    return number.type == REAL ? number.real != 0 : number.bits != 0;
}

static __int128 exact_value(struct operand operand)
{
    return operand.type == SIGNED ? (__int128)(int64_t)operand.bits : (__int128)operand.bits;
}

static double real_value(struct operand number)
{
    return number.type == REAL ? number.real : (double)exact_value(number);
}

static struct operand from_value(struct value value)
{
    switch (value.code) {
    case CODE_NONE:
    case CODE_INTEGERS:
        return failed;
    case CODE_STRING:
    case CODE_PROCNAME:
    case CODE_BYTES:
        return (struct operand){value.code == CODE_BYTES ? BYTES : TEXT, value.length, .text = value.text};
    case CODE_DOUBLE:
        return (struct operand){REAL, .real = value.real};
    case CODE_S32:
        return integer((int32_t)value.integer, true);
    default:
        return integer(value.integer, value.code == CODE_S64);
    }
}

static struct operand compare(enum operation operation, struct operand a, struct operand b)
{
    int order;

    if (a.type == TEXT && b.type == TEXT)
        order = strcmp(a.text, b.text);
    else if (!is_number(a) || !is_number(b))
        return failed;
    else if (is_integer(a) && is_integer(b) && operation <= OP_UNEQUAL)
        order = a.bits != b.bits;
    else if (is_integer(a) && is_integer(b))
        order = (exact_value(a) > exact_value(b)) - (exact_value(a) < exact_value(b));
    else if (isunordered(real_value(a), real_value(b)))
        return truth(operation == OP_UNEQUAL);
    else
        order = (real_value(a) > real_value(b)) - (real_value(a) < real_value(b));
    bool answers[] = {order == 0, order != 0, order < 0, order <= 0, order > 0, order >= 0};
    return truth(answers[operation - OP_EQUAL]);
}

static struct operand combine_bits(enum operation operation, struct operand a, struct operand b)
{
    bool is_shift = operation >= OP_SHIFT_LEFT;

    if (!is_integer(a) || !is_integer(b) || (is_shift && b.bits > 63))
        return failed;
    uint64_t x = a.bits, y = b.bits, answers[] = {x | y, x ^ y, x & y, x << (y & 63), x >> (y & 63)};
    return integer(answers[operation - OP_BIT_OR], a.type == SIGNED || (!is_shift && b.type == SIGNED));
}

static struct operand apply(const struct filter *filter, struct operand operand)
{
    bool is_text = operand.type == TEXT || operand.type == BYTES;

    switch (filter->operation) {
    case OP_ELEMENT:
        return is_text && filter->number < operand.length
            ? integer((uint8_t)operand.text[filter->number], false) : failed;
    case OP_MATCH:
        return is_text ? truth(pattern_matches(&filter->pattern, operand.text, operand.length)) : failed;
    case OP_NOT:
        return is_number(operand) ? truth(!is_true(operand)) : failed;
    case OP_INVERT:
        return is_integer(operand) ? integer(~operand.bits, true) : failed;
    default:
        if (operand.type == REAL)
            return (struct operand){REAL, .real = -operand.real};
        return is_integer(operand) ? integer(-operand.bits, true) : failed;
    }
}

static const struct value *field_of(const struct filter *filter, const struct filter_input *input)
{
    return &input->fields[input->field_places[filter->number]];
}

static struct operand element_of(const struct value *list, uint64_t index)
{
    if (index >= list->length)
        return failed;
    return from_value(value_of_integer(list->text + index * list->element.size, list->element));
}

static struct operand evaluate(const struct filter *filter, const struct filter_input *input)
{
    enum operation operation = filter->operation;

    if (operation == OP_INTEGER || operation == OP_REAL)
        return (struct operand){operation == OP_REAL ? REAL : UNSIGNED, .bits = filter->number};
    if (operation == OP_FIELD)
        return from_value(*field_of(filter, input));
    if (operation == OP_ELEMENT && filter->left->operation == OP_FIELD
        && field_of(filter->left, input)->code == CODE_INTEGERS)
        return element_of(field_of(filter->left, input), filter->number);
    if (operation == OP_CONTEXT)
        return from_value(input->get_context(filter->context, input->argument));
    struct operand left = evaluate(filter->left, input);
    if (operation < OP_OR)
        return apply(filter, left);
    if (operation <= OP_AND) {
        if (is_number(left) && is_true(left) != (operation == OP_OR))
            left = evaluate(filter->right, input);
        return is_number(left) ? truth(is_true(left)) : failed;
    }
    struct operand right = evaluate(filter->right, input);
    return operation < OP_BIT_OR ? compare(operation, left, right) : combine_bits(operation, left, right);
}

bool filter_has_fields(const struct filter *filter, const uint8_t *field_places)
{
    if (!filter)
        return true;
    if (filter->operation == OP_FIELD)
        return field_places[filter->number] != NO_FIELD;
    return filter_has_fields(filter->left, field_places) && filter_has_fields(filter->right, field_places);
}

bool filter_accepts(const struct filter *filter, const struct filter_input *input)
{
    struct operand result = evaluate(filter, input);

    return is_number(result) && is_true(result);
}
