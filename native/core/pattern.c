/* Match a pattern in one pass, by placing each middle part at its first occurrence. */
#include "pattern.h"

#include <string.h>

bool pattern_matches(const struct pattern *pattern, const char *text, size_t length)
{
    const char *end = text + length;

    for (size_t i = 0; i < pattern->count; i++) {
        struct string part = pattern->parts[i];
        const char *place = text;

        if (part.length > (size_t)(end - text))
            return false;
        if (i > 0)
            place = i == pattern->count - 1 ? end - part.length : memmem(text, end - text, part.text, part.length);
        if (!place || memcmp(place, part.text, part.length))
            return false;
        text = place + part.length;
    }
    return text == end;
}
