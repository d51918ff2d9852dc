/* The value of one field or context. */
#pragma once
#include "base/system.h"

/* How a value is stored. */
enum code {
    CODE_NONE = 0, /* There is no value. Only a filter ever sees this. */
    CODE_BOOL = '?',
    CODE_S32 = 'i',
    CODE_U32 = 'I',
    CODE_S64 = 'q',
    CODE_U64 = 'Q',
    CODE_DOUBLE = 'd',
    CODE_STRING = 's',
    CODE_BYTES = 'y',
    CODE_PROCNAME = 'p',
    CODE_IN_PAYLOAD = 'x', /* The caller encodes this field itself, in the event's payload. */
    CODE_INTEGERS = 'a',   /* `text` points to `length` integers. Only a filter ever sees this. */
    CODE_COUNTER = 'c',    /* `integer` is the counter's slot. The counter is read at the last moment. */
};

#define PROCNAME_SIZE 17

struct integer_format {
    uint8_t size;
    bool is_signed, is_reversed;
};

struct value {
    union {
        int64_t integer;
        double real;
        const char *text; /* A string has a NUL after it, and none in it. */
    };
    uint32_t length;
    char code;
    struct integer_format element; /* The format of each integer, for CODE_INTEGERS. */
    void *owner;                   /* For the caller, to keep `text` alive. */
};

static inline struct value value_number(char code, uint64_t number)
{
    return (struct value){.integer = number, .code = code};
}

static inline struct value value_of_integer(const char *bytes, struct integer_format format)
{
    unsigned spare_bits = 64 - 8 * SMALLER(format.size, 8);
    uint64_t bits = 0;

    for (size_t i = 0; i < format.size; i++)
        bits = bits << 8 | (uint8_t)bytes[format.is_reversed ? i : format.size - 1 - i];
    if (format.is_signed)
        return value_number(CODE_S64, (int64_t)(bits << spare_bits) >> spare_bits);
    return value_number(CODE_U64, bits);
}

static inline struct value value_text(const char *text, size_t length)
{
    return (struct value){.text = text, .length = length, .code = CODE_STRING};
}
