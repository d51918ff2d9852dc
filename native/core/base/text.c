/* Build text in the core's own memory. */
#include "base/text.h"

#include <string.h>

#include "base/memory.h"

#define FIRST_ROOM 496

static char *extend(struct text *text, size_t size)
{
    if (text->has_failed || !size)
        return NULL;
    if (text->size + size > text->room) {
        size_t room = LARGER(FIRST_ROOM, LARGER(text->size + size, 2 * text->room));
        char *bytes = memory_allocate(room);

        if ((text->has_failed = !bytes))
            return NULL;
        if (text->size)
            memcpy(bytes, text->bytes, text->size);
        memory_free(text->bytes);
        text->bytes = bytes;
        text->room = room;
    }
    text->size += size;
    return text->bytes + text->size - size;
}

void text_add_bytes(struct text *text, const char *bytes, size_t size)
{
    char *place = extend(text, size);

    if (place)
        memcpy(place, bytes, size);
}

void text_add(struct text *text, const char *string)
{
    text_add_bytes(text, string, strlen(string));
}

void text_add_number(struct text *text, uint64_t number)
{
    text_add(text, decimal(number).text);
}

void text_add_spaces(struct text *text, size_t count)
{
    char *place = extend(text, count);

    if (place)
        memset(place, ' ', count);
}

void text_free(struct text *text)
{
    memory_free(text->bytes);
    *text = (struct text){0};
}

void join_strings(char *buffer, size_t size, const char *const *strings)
{
    size_t used = 0;

    for (; *strings; strings++)
        for (const char *at = *strings; *at && used + 1 < size; at++)
            buffer[used++] = *at;
    buffer[used] = 0;
}

struct digits decimal(uint64_t number)
{
    struct digits digits = {""};
    size_t length = 1;

    for (uint64_t rest = number / 10; rest; rest /= 10)
        length++;
    for (; length; number /= 10)
        digits.text[--length] = '0' + number % 10;
    return digits;
}

/* FNV-1a */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3u;
    return hash;
}
