/* Text that grows. After a failure to get memory it takes no more, so a caller checks once, at the end. */
#pragma once
#include "base/system.h"

struct text {
    char *bytes;
    size_t size, room;
    bool has_failed;
};

void text_add_bytes(struct text *text, const char *bytes, size_t size);
void text_add(struct text *text, const char *string);
void text_add_number(struct text *text, uint64_t number);
void text_add_spaces(struct text *text, size_t count);
void text_free(struct text *text);

/* Start with HASH_START, and pass each result to the next call. */
#define HASH_START 0xcbf29ce484222325u
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
