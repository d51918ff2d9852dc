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
    CODE_COUNTER = 'c', /* `integer` is the counter's slot. It is read last of all. */
};

#define PROCNAME_SIZE 17

struct value {
    union {
        int64_t integer;
        double real;
        const char *text; /* A string has a NUL after it, and none in it. */
    };
    uint32_t length;
    char code;
    void *owner; /* For the caller, to keep `text` alive. */
};

static inline struct value value_number(char code, uint64_t number)
{
    return (struct value){.integer = number, .code = code};
}

static inline struct value value_text(const char *text, size_t length)
{
    return (struct value){.text = text, .length = length, .code = CODE_STRING};
}
