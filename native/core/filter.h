/* The tree of a filter expression. Filters mean the same here as in the kernel domain: see docs/contexts.md. */
#pragma once
#include "context.h"
#include "pattern.h"
#include "value.h"

enum operation {
    OP_INTEGER, OP_REAL, OP_FIELD, OP_CONTEXT,          /* no operand */
    OP_ELEMENT, OP_MATCH, OP_NOT, OP_INVERT, OP_NEGATE, /* one */
    OP_OR, OP_AND,                                      /* two, from here on */
    OP_EQUAL, OP_UNEQUAL, OP_LESS, OP_AT_MOST, OP_GREATER, OP_AT_LEAST,
    OP_BIT_OR, OP_BIT_XOR, OP_BIT_AND, OP_SHIFT_LEFT, OP_SHIFT_RIGHT,
    OPERATIONS,
};

extern const char *const operation_names[OPERATIONS];

struct filter {
    enum operation operation;
    const struct filter *left, *right;
    union {
        uint64_t number; /* A constant's bits, an element's index, or a field's place in the channel's list. */
        const struct context *context;
        struct pattern pattern;
    };
};

#define NO_FIELD UINT8_MAX

/* The event that a filter looks at. */
struct filter_input {
    const struct value *fields;
    const uint8_t *field_places; /* For each name in the channel's list, where the event has it, or NO_FIELD. */
    struct value (*get_context)(const struct context *context, void *argument);
    void *argument;
};

/* As in LTTng, an event that lacks one of a filter's fields never passes it. */
bool filter_has_fields(const struct filter *filter, const uint8_t *field_places);
bool filter_accepts(const struct filter *filter, const struct filter_input *input);
