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
    char digits[20], *first = digits + sizeof digits;

    do
        *--first = '0' + number % 10;
    while (number /= 10);
    text_add_bytes(text, first, digits + sizeof digits - first);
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

/* FNV-1a */
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3u;
    return hash;
}
