/* Walk one stream's files, packets and events. Nothing here needs the GIL. */
#pragma once
#include "values.h"

#define LEAST_WINDOW ((size_t)4096)
#define MAX_EVENT_SIZE ((size_t)64 << 20)
#define NO_TIME INT64_MIN

typedef struct {
    uint32_t stream, file;
    uint64_t events, packets;
    int64_t begin, end;
} Loss;

typedef struct {
    uint32_t stream, file;
    uint64_t offset;
    char cause[120];
} Damage;

/* What the streams of one pass note. */
typedef struct {
    Loss *losses;
    Damage *damage;
    size_t loss_count, damage_count;
    uint64_t bytes_read;
} Journal;

typedef struct {
    Input in;
    const StreamClass *class;

    /* The event whose header was read last. */
    const EventClass *event;
    int64_t time;
    uint64_t event_start;

    /* The packet. An event outside the plausible times is taken for damage. */
    int64_t plausible_begin, plausible_end;
    uint64_t gaps;
    bool is_lossy, in_packet, is_cut, stepped_back;
    uint64_t packet_offset, packet_size; /* in bytes */
    Value *shown;                        /* the fields of its context that a user sees */
    Arena packet_arena, arena;
    char *packet_head; /* a copy of its header and context, for `shown` to point into */

    /* The packet before. */
    bool has_previous;
    uint32_t previous_file;
    uint64_t discarded, sequence;
    int64_t previous_end;

    /* A window on the file. No descriptor stays open, so any number of streams can be merged. */
    char *window;
    size_t window_size, window_capacity, window_step;
    uint64_t window_offset, file_size, counted;
    const char *const *files;
    uint32_t file, file_count;
    bool is_file_known;

    const Decoder *decoder;
    uint64_t *registers;
    uint32_t index, first_class, damage_count;
    int64_t skip_before; /* Packets that end before this are not decoded. */
    bool skips_events;
    Journal *journal;
} Stream;

int stream_init(Stream *, const Decoder *, const char *const *files, uint32_t count, size_t step, Journal *);
void stream_free(Stream *);
void journal_free(Journal *);

/* Decode the first packet's header and context into the registers. */
bool stream_peek(Stream *);

/* Read the next event's header, and set `event` and `time`. False at the end. */
bool stream_advance_slowly(Stream *);

/* Deal with an event that failed to decode. True to try again; false if the packet was given up. */
bool stream_recover(Stream *, Outcome, uint64_t restart);

static inline bool stream_advance(Stream *self)
{
    Input *in = &self->in;
    const StreamClass *class = self->class;
    uint64_t position = aligned(in->position, 8);
    if (likely(position + 80 <= in->limit && class->has_simple_header && class->frequency == 1000000000)) {
        uint16_t id = load_le64(in->origin + position / 8);
        uint64_t clock = load_le64(in->origin + position / 8 + 2);
        int64_t time;
        if (likely(id < class->event_count && class->events[id].id == id &&
                   !__builtin_add_overflow(clock, class->offset, &time) && time >= self->time &&
                   time <= self->plausible_end)) {
            self->event = &class->events[id];
            self->time = time;
            self->event_start = position;
            in->registers[EVENT_ID] = id;
            in->clock = clock;
            in->position = position + 80;
            return true;
        }
    }
    return stream_advance_slowly(self);
}

/* Decode the rest of that event. False if it is damaged. */
static inline bool stream_decode(Stream *self, Value *values)
{
    Input *in = &self->in;
    const EventClass *event = self->event;
    const Field *common = self->class->event_context;
    uint64_t start = in->position;
    Outcome outcome;
    do {
        in->used = in->empty_items = 0;
        outcome = common ? decode_members(in, common, values + event->packet_end) : DECODED;
        if (event->context && outcome == DECODED)
            outcome = decode_members(in, event->context, values + event->common_end);
        if (event->payload && outcome == DECODED)
            outcome = decode_members(in, event->payload, values + event->payload_start);
        if (likely(outcome == DECODED && in->position != self->event_start)) {
            for (uint32_t i = 0; i < event->packet_end; i++)
                values[i] = self->shown[i];
            self->gaps += self->is_lossy;
            return true;
        }
    } while (stream_recover(self, outcome, start));
    return false;
}
