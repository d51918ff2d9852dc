/* Write Perfetto's packets. */
#include "wire.h"

enum { OUTPUT_SIZE = 256 << 10, MAX_NAMES = 100000 };

typedef struct {
    uint64_t id;
    Value text;
} Name;

void buffer_grow(Drawing *self, Buffer *buffer, size_t more)
{
    size_t size = 2 * (buffer->used + more);
    uint8_t *bytes = realloc(buffer->bytes, size);
    if (!bytes)
        fail(self);
    buffer->bytes = bytes;
    buffer->size = size;
}

/* Protobuf's strings must be UTF-8. */
static void put_valid_utf8(Drawing *self, Buffer *buffer, const Value *text)
{
    uint8_t *at = room(self, buffer, 3 * text->size); /* A bad byte becomes U+FFFD. */
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *decoded = PyUnicode_DecodeUTF8(text->text, text->size, "replace");
    Py_ssize_t size;
    const char *mended = decoded ? PyUnicode_AsUTF8AndSize(decoded, &size) : NULL;
    bool is_done = mended != NULL;
    if (is_done) {
        memcpy(at, mended, size);
        buffer->used += size;
    }
    Py_XDECREF(decoded);
    PyGILState_Release(gil);
    if (!is_done)
        fail(self);
}

void put_text(Drawing *self, Buffer *buffer, int field, const Value *text)
{
    size_t start = begin_field(self, buffer, field);
    uint8_t bits = 0;
    for (size_t i = 0; i < text->size; i++)
        bits |= text->text[i];
    if (bits < 0x80)
        put_raw(self, buffer, text->text, text->size);
    else
        put_valid_utf8(self, buffer, text);
    end_field(self, buffer, start);
}

static uint64_t hash_of(const Value *text)
{
    uint64_t hash = 0, word;
    size_t at = 0;
    for (; at + 8 <= text->size; at += 8) {
        memcpy(&word, text->text + at, 8);
        hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
    }
    for (; at < text->size; at++)
        hash = hash * 257 + (uint8_t)text->text[at];
    return hash;
}

static size_t begin_packet(Drawing *self)
{
    Buffer *output = &self->output;
    if (output->used >= OUTPUT_SIZE)
        flush_output(self);
    size_t start = begin_field(self, output, TRACE_PACKET);
    put_number(self, output, PACKET_SEQUENCE, self->machine + 1);
    if (self->machine)
        put_number(self, output, PACKET_MACHINE, self->machine);
    return start;
}

static Name *intern(Drawing *self, uint64_t hash, const Value *text)
{
    Name *name = entry_of(self, &self->names, hash, text->size);
    *name = (Name){self->next_name += 2, copy_text(self, text)};
    Buffer *output = &self->output;
    size_t packet = begin_packet(self), data = begin_field(self, output, PACKET_INTERNED);
    size_t item = begin_field(self, output, INTERNED_EVENT_NAME);
    put_number(self, output, INTERNED_ID, name->id);
    put_text(self, output, INTERNED_TEXT, text);
    end_field(self, output, item);
    end_field(self, output, data);
    end_field(self, output, packet);
    return name;
}

/* Write a name as its interned number. After MAX_NAMES different names, new ones are written as text. */
void put_name(Drawing *self, Buffer *buffer, const Value *text)
{
    uint64_t hash = hash_of(text);
    Name *name = pair_find(&self->names, hash, text->size);
    if (!name && self->names.used < MAX_NAMES && !self->is_early)
        name = intern(self, hash, text);
    if (name && is_same_text(&name->text, text))
        put_number(self, buffer, EVENT_NAME_ID, name->id);
    else
        put_text(self, buffer, EVENT_NAME, text);
}

static void end_packet(Drawing *self, size_t packet, int field, const Buffer *content)
{
    size_t start = begin_field(self, &self->output, field);
    put_raw(self, &self->output, content->bytes, content->used);
    end_field(self, &self->output, start);
    end_field(self, &self->output, packet);
}

void write_packet(Drawing *self, int field, const Buffer *content)
{
    end_packet(self, begin_packet(self), field, content);
}

void write_timed_packet(Drawing *self, int64_t time, int field, const Buffer *content)
{
    size_t packet = begin_packet(self);
    put_number(self, &self->output, PACKET_TIME, time);
    end_packet(self, packet, field, content);
}

void write_track_event(Drawing *self, int type, uint64_t track, int64_t time, const Buffer *fields)
{
    Buffer *output = &self->output;
    size_t packet = begin_packet(self);
    put_number(self, output, PACKET_TIME, time);
    size_t event = begin_field(self, output, PACKET_TRACK_EVENT);
    put_number(self, output, EVENT_TYPE, type);
    put_number(self, output, EVENT_TRACK, track);
    if (fields)
        put_raw(self, output, fields->bytes, fields->used);
    end_field(self, output, event);
    end_field(self, output, packet);
}

uint64_t write_track(Drawing *self, uint64_t parent, const Value *name)
{
    Buffer *output = &self->output;
    size_t packet = begin_packet(self), track = begin_field(self, output, PACKET_TRACK);
    put_number(self, output, TRACK_UUID, self->next_track += 2);
    put_number(self, output, TRACK_PARENT, parent);
    put_text(self, output, TRACK_NAME, name);
    end_field(self, output, track);
    end_field(self, output, packet);
    return self->next_track;
}

void flush_output(Drawing *self)
{
    if (self->output.used)
        call_python(self, NULL, 0, "write", "(y#)", self->output.bytes, (Py_ssize_t)self->output.used);
    self->output.used = 0;
}
