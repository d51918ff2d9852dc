/* Build strings.
 *
 * A `struct text` grows as needed. Once an allocation has failed, it ignores all further additions. So the caller
 * checks `has_failed` only once, at the end.
 */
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

/* Join strings in a buffer, and cut the result if it does not fit. This takes the place of snprintf in the code that
 * every forked child runs, where the first snprintf costs four page faults. */
#define JOIN(buffer, size, ...) join_strings(buffer, size, (const char *const[]){__VA_ARGS__, NULL})
void join_strings(char *buffer, size_t size, const char *const *strings);

/* A number in decimal. Use it as `decimal(number).text`, which is valid until the end of the statement. */
struct digits {
    char text[sizeof "18446744073709551615"];
};
struct digits decimal(uint64_t number);

/* Start with HASH_START, and pass each result to the next call. */
#define HASH_START 0xcbf29ce484222325u
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
