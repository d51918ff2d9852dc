/* Go from one packet of a stream to the next. */
#include "stream.h"

#include "packet.h"

#define MAX_PACKET_HEAD ((size_t)1 << 20)
/* Old versions of LTTng and barectf write events a little outside their packet's times. */
#define TIME_MARGIN NS_PER_S

int64_t to_time(const StreamClass *class, uint64_t cycles)
{
    int64_t time;
    if (class->frequency != NS_PER_S) {
        /* In floating point, to round as babeltrace2 does. */
        double ns = 1e9 * (double)cycles / (double)class->frequency;
        cycles = ns < 0x1p64 ? (uint64_t)ns : UINT64_MAX;
    }
    return __builtin_add_overflow(cycles, class->offset, &time) ? INT64_MAX : time;
}

static const StreamClass *find_stream_class(const Stream *self, uint64_t id)
{
    const Decoder *decoder = self->decoder;
    if (!self->role_bits[STREAM_ID])
        return decoder->stream_count == 1 ? decoder->streams : NULL;
    for (uint32_t i = 0; i < decoder->stream_count; i++)
        if (decoder->streams[i].id == id)
            return &decoder->streams[i];
    return NULL;
}

static bool has_magic(const Stream *self)
{
    return self->decoder->role_bits[MAGIC] == 32;
}

/* Decode the packet's header and context. If they decode but have a wrong value, it sets `cause`. */
static Outcome decode_header_and_context(Stream *self, Value *context, const char **cause)
{
    Input *in = &self->in;
    Value header;
    in->position = in->used = in->empty_items = 0;
    memcpy(self->role_bits, self->decoder->role_bits, ROLES);
    Outcome outcome = DECODED;
    if (self->decoder->packet_header)
        outcome = decode_field(in, self->decoder->packet_header, &header);
    if (outcome != DECODED)
        return outcome;
    const StreamClass *class = find_stream_class(self, self->registers[STREAM_ID]);
    if (has_magic(self) && (uint32_t)self->registers[MAGIC] != CTF_MAGIC)
        *cause = "does not start with CTF's magic number";
    else if (!class)
        *cause = "names a stream that the metadata does not declare";
    if (*cause)
        return DECODED;
    self->class = class;
    for (int role = 0; role < ROLES; role++)
        self->role_bits[role] |= class->role_bits[role];
    return class->packet_context ? decode_field(in, class->packet_context, context) : DECODED;
}

/* Text in the packet's context is still needed after the window has moved. So decode the context again, from a copy. */
static const char *keep_context(Stream *self, uint64_t clock)
{
    const Field *scope = self->class->packet_context;
    size_t size = (self->in.position + 7) / 8;
    free(self->packet_head), free(self->packet_values);
    self->packet_head = calloc(1, size + SLACK);
    self->packet_values = malloc((scope->member_count + 1) * sizeof(Value));
    if (!self->packet_head || !self->packet_values)
        return "does not fit in memory";
    self->in.origin = (uintptr_t)memcpy(self->packet_head, (const void *)self->in.origin, size);
    self->in.limit = self->in.position;
    self->in.clock = clock;
    Value context;
    const char *cause = NULL;
    if (decode_header_and_context(self, &context, &cause) != DECODED || cause)
        return "refers to a field that it does not have";
    for (uint32_t i = 0, count = 0; i < scope->member_count; i++)
        if (!has_role(&scope->members[i]))
            self->packet_values[count++] = context.items[i];
    return NULL;
}

static const char *read_header_and_context(Stream *self)
{
    Input *in = &self->in;
    if (self->packet_offset < self->window_offset || self->packet_offset >= window_end(self))
        if (!advance_window(self, self->packet_offset, 0))
            return "cannot be read";
    in->arena = &self->packet_arena;
    in->end = (uint64_t)1 << 62;
    point_input_at_window(self);
    const char *cause = NULL;
    uint64_t clock = in->clock;
    Value context;
    for (Outcome outcome; !cause && (outcome = decode_header_and_context(self, &context, &cause)) != DECODED;
         in->clock = clock)
        cause = prepare_retry(self, outcome, 0, MAX_PACKET_HEAD);
    return cause || !self->class->packet_context ? cause : keep_context(self, clock);
}

/* Read the header of the packet at `packet_offset`. Returns NULL, or a text that says what is wrong with it. */
static const char *open_packet(Stream *self)
{
    const char *cause = read_header_and_context(self);
    if (cause)
        return cause;
    const uint8_t *has = self->role_bits;
    uint64_t content = self->registers[CONTENT_SIZE], total = self->registers[PACKET_SIZE];
    if (!has[PACKET_SIZE])
        total = has[CONTENT_SIZE] ? aligned(content, 8) : (self->file_size - self->packet_offset) * 8;
    if (!has[CONTENT_SIZE])
        content = total;
    if (total == 0 || total % 8 || total >> 62 || content > total || content < self->in.position)
        return "has impossible sizes";
    self->packet_size = total / 8;
    self->in.end = content;
    self->in.arena = &self->arena;
    point_input_at_window(self);
    return NULL;
}

bool stream_peek(Stream *self)
{
    return !read_header_and_context(self);
}

/* The offset of the first magic number at or after `offset`. Returns the file's size if there is none. */
static uint64_t find_magic(Stream *self, uint64_t offset)
{
    const Field *first = has_magic(self) ? self->decoder->packet_header->members : NULL;
    if (!first || first->store != MAGIC)
        return self->file_size;
    uint32_t magic = first->big_endian ? htobe32(CTF_MAGIC) : htole32(CTF_MAGIC);
    while (offset + sizeof magic <= self->file_size) {
        if (offset < self->window_offset || offset + sizeof magic > window_end(self))
            if (!move_window(self, offset, 0) || self->window_size < sizeof magic)
                break;
        const char *start = self->window + (offset - self->window_offset);
        const char *found = memmem(start, window_end(self) - offset, &magic, sizeof magic);
        if (found)
            return offset + (found - start);
        offset = window_end(self) - (sizeof magic - 1);
    }
    return self->file_size;
}

/* How much a counter of `bits` bits has grown. If it went back, the stream began again, and the result is 0. */
static uint64_t increase(uint64_t before, uint64_t now, unsigned bits)
{
    uint64_t mask = low_bits(bits), step = (now - before) & mask;
    return now < before && step > mask / 2 ? 0 : step;
}

/* Read the times and the losses of a packet that was just opened. Returns false if its events are not wanted. */
static bool enter_packet(Stream *self)
{
    const StreamClass *class = self->class;
    const uint8_t *has = self->role_bits;
    const uint64_t *registers = self->registers;
    int64_t begin = has[TIMESTAMP_BEGIN] ? to_time(class, self->in.clock) : NO_TIME, end = NO_TIME;
    /* After a crash, LTTng leaves the end at 0. */
    if (has[TIMESTAMP_BEGIN] == 64 && has[TIMESTAMP_END] == 64 && registers[TIMESTAMP_END] &&
        registers[TIMESTAMP_END] >= self->in.clock)
        end = to_time(class, registers[TIMESTAMP_END]);

    uint64_t events = 0, packets = 0;
    if (has[PACKET_SEQ_NUM] && self->has_previous) {
        /* Snapshots of one session repeat each other's packets. */
        if (self->file != self->previous_file && registers[PACKET_SEQ_NUM] <= self->sequence &&
            end != NO_TIME && begin < self->previous_end && end <= self->previous_end)
            return false;
        packets = increase(self->sequence, registers[PACKET_SEQ_NUM], has[PACKET_SEQ_NUM]);
        packets -= packets > 0;
    }
    if (has[EVENTS_DISCARDED])
        events = increase(self->discarded, registers[EVENTS_DISCARDED], has[EVENTS_DISCARDED]);
    note_loss(self, events, 0, self->has_previous ? self->previous_end : begin, end);
    note_loss(self, 0, packets, self->previous_end, begin);
    /* CTF only says that events were lost between the ends of two packets. So there may be a gap before any event of
     * this packet. */
    self->gaps += self->is_lossy || events || packets;
    /* If the packet begins and ends at the same time, the loss is before its first event. */
    self->is_lossy = events > 0 && (begin != end || end == NO_TIME);

    self->has_previous = true;
    self->previous_file = self->file;
    self->previous_end = end;
    self->sequence = registers[PACKET_SEQ_NUM];
    self->discarded = registers[EVENTS_DISCARDED];
    self->stepped_back = false;
    self->plausible_begin = begin < NO_TIME + TIME_MARGIN ? NO_TIME : begin - TIME_MARGIN;
    self->plausible_end =
        end == NO_TIME || end >= INT64_MAX - TIME_MARGIN ? INT64_MAX - 1 : end + TIME_MARGIN;
    return !self->skips_events && self->plausible_end >= self->skip_before;
}

static void leave_packet(Stream *self)
{
    uint64_t end = self->packet_offset + self->packet_size;
    if (self->is_cut) {
        /* The packet's size may be wrong, rather than the file cut short. Then more packets follow its content. */
        uint64_t content_end = self->packet_offset + (self->in.position + 7) / 8;
        end = find_magic(self, content_end > self->packet_offset ? content_end : content_end + 1);
    }
    self->packet_offset = end;
    self->in_packet = false;
    self->in.position = self->in.limit = self->in.end = 0;
    count_progress(self, end < self->file_size ? end : self->file_size);
}

bool next_packet(Stream *self)
{
    for (bool is_searching = false; self->file < self->file_count;) {
        if (self->in_packet)
            leave_packet(self);
        if (!self->is_file_known)
            move_window(self, 0, 0);
        if (self->packet_offset >= self->file_size) {
            count_progress(self, self->file_size);
            self->file++;
            self->packet_offset = self->counted = 0;
            self->is_file_known = is_searching = false;
            continue;
        }
        uint64_t clock = self->in.clock;
        const char *cause = open_packet(self);
        if (cause) {
            if (!is_searching)
                note_damage(self, self->packet_offset, "a packet's header %s", cause);
            is_searching = true;
            self->in.clock = clock;
            self->packet_offset = find_magic(self, self->packet_offset + 1);
            continue;
        }
        is_searching = false;
        self->in_packet = true;
        /* A file that is still being written may have grown. */
        if (self->packet_offset + self->packet_size > self->file_size)
            move_window(self, self->packet_offset, 0), point_input_at_window(self);
        if ((self->is_cut = self->packet_offset + self->packet_size > self->file_size))
            note_damage(self, self->file_size, "the file ends inside the packet of %llu bytes at offset %llu",
                        (unsigned long long)self->packet_size, (unsigned long long)self->packet_offset);
        if (enter_packet(self))
            return true;
    }
    return false;
}
