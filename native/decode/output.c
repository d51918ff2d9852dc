/* A buffer that grows. */
#include "output.h"

bool output_grow(Output *out, size_t more)
{
    size_t capacity = (out->size + more) * 2 + 256;
    char *bytes = out->has_failed ? NULL : realloc(out->bytes, capacity);
    if (bytes)
        out->bytes = bytes, out->capacity = capacity;
    out->has_failed = !bytes;
    return bytes;
}

PyObject *output_finish(Output *out)
{
    PyObject *bytes = NULL;
    if (!PyErr_Occurred())
        bytes = out->has_failed ? PyErr_NoMemory() : PyBytes_FromStringAndSize(out->bytes, out->size);
    free(out->bytes);
    return bytes;
}

/* The size of the first character in bytes. If it is invalid, the result is minus the number of bytes to replace. */
static int character_size(const uint8_t *text, size_t size)
{
    uint8_t first = text[0];
    if (first < 0x80)
        return 1;
    if (first < 0xC2 || first > 0xF4)
        return -1;
    int length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
    /* The second byte rules out overlong forms, surrogates and what lies past U+10FFFF. */
    uint8_t low = first == 0xE0 ? 0xA0 : first == 0xF0 ? 0x90 : 0x80;
    uint8_t high = first == 0xED ? 0x9F : first == 0xF4 ? 0x8F : 0xBF;
    for (int i = 1; i < length; i++, low = 0x80, high = 0xBF)
        if ((size_t)i == size || text[i] < low || text[i] > high)
            return -i;
    return length;
}

void put_utf8(Output *out, const char *text, size_t size)
{
    size_t start = 0;
    for (size_t i = 0; i < size;) {
        int length = character_size((const uint8_t *)text + i, size - i);
        if (length < 0) {
            put(out, text + start, i - start);
            PUT(out, "\xEF\xBF\xBD");
            start = i - length;
        }
        i += abs(length);
    }
    put(out, text + start, size - start);
}
