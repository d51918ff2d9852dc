/* Walk one stream's files, packets and events. Nothing here needs the GIL. */
#pragma once
#include "flat.h"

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
    uint8_t role_bits[ROLES]; /* 0 for a field that it does not have */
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

/* journal.c */

void note_loss(Stream *, uint64_t events, uint64_t packets, int64_t begin, int64_t end);
__attribute__((format(printf, 3, 4))) void note_damage(Stream *, uint64_t offset, const char *format, ...);
void journal_free(Journal *);

/* window.c */

/* Move the window to an offset. It gets `least` bytes or more, if the file has them. */
bool move_window(Stream *, uint64_t offset, size_t least);

/* Point the input at the window, as the packet sees it. */
void aim_input(Stream *);

void count_progress(Stream *, uint64_t offset);

/* Get what a decoding lacked, so that it can start again at `restart`. NULL, or why it cannot. */
const char *provide(Stream *, Outcome, uint64_t restart, size_t most);

static inline uint64_t window_end(const Stream *self)
{
    return self->window_offset + self->window_size;
}

/* packets.c */

int64_t to_time(const StreamClass *, uint64_t cycles);

/* Decode the first packet's header and context into the registers. */
bool stream_peek(Stream *);

/* Enter the next packet whose events are wanted. False at the end. */
bool next_packet(Stream *);

/* stream.c */

int stream_init(Stream *, const Decoder *, const char *const *files, uint32_t count, size_t step, Journal *);
void stream_free(Stream *);

/* Read the next event's header, and set `event` and `time`. False at the end. */
bool stream_advance_slowly(Stream *);

/* Decode the rest of that event, field by field. False if it is damaged. */
bool stream_decode(Stream *, Value *values);

static inline bool stream_advance(Stream *self)
{
    Input in = self->in;
    int64_t time;
    const EventClass *event = read_simple_header(self->class, &in, &time);
    if (unlikely(!event || time < self->time || time > self->plausible_end))
        return stream_advance_slowly(self);
    self->event = event;
    self->time = time;
    self->event_start = self->in.position;
    self->in.position = in.position, self->in.clock = in.clock;
    return true;
}
