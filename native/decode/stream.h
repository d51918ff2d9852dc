/* Read one stream: its files, their packets and their events. Nothing here needs the GIL. */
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

/* The losses, the damage and the progress of all the streams of one cursor. */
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

    /* The current packet. An event whose time is outside the plausible range counts as damage. */
    int64_t plausible_begin, plausible_end;
    uint64_t gaps;
    uint8_t role_bits[ROLES]; /* the size of the field that has each role, or 0 if there is none */
    bool in_packet;
    bool is_lossy;     /* Events were lost at unknown places in it. */
    bool is_cut;       /* The file ends before the packet does. */
    bool stepped_back; /* An event that is out of order has been reported. */
    uint64_t packet_offset, packet_size; /* in bytes */
    Value *packet_values;                /* the fields of its context that a user sees */
    Arena packet_arena, arena;
    char *packet_head; /* a copy of its header and context, for `packet_values` to point into */

    /* The previous packet. */
    bool has_previous;
    uint32_t previous_file;
    uint64_t discarded, sequence;
    int64_t previous_end;

    /* The window is the part of the file that is in memory. The file is closed after each read, so any number of
     * streams can be merged. */
    char *window;
    char *window_memory; /* `window_capacity` bytes and SLACK, somewhere in which the window starts */
    struct Prefetcher *prefetcher; /* or NULL */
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

/* Move the window to an offset in the file. It then holds at least `least` bytes, if the file has that many. */
bool move_window(Stream *, uint64_t offset, size_t least);

/* The same, for reading on through the file. It reads ahead if the stream has a prefetcher. */
bool advance_window(Stream *, uint64_t offset, size_t least);

/* Set the input's origin and limit, after the window or the packet has changed. */
void point_input_at_window(Stream *);

/* Add to the journal's `bytes_read`, now that the file has been read up to `offset`. */
void count_progress(Stream *, uint64_t offset);

/* After decoding has failed, get the bytes or the memory that it lacked, and go back to the position `restart`.
 * Returns NULL if it can be tried again, or else the cause of the damage. `most` limits the bytes that are read. */
const char *prepare_retry(Stream *, Outcome, uint64_t restart, size_t most);

static inline uint64_t window_end(const Stream *self)
{
    return self->window_offset + self->window_size;
}

/* packets.c */

int64_t to_time(const StreamClass *, uint64_t cycles);

/* Decode the first packet's header and context into the registers. */
bool stream_peek(Stream *);

/* Move to the next packet whose events are wanted. Returns false at the end of the stream. */
bool next_packet(Stream *);

/* stream.c */

int stream_init(Stream *, const Decoder *, const char *const *files, uint32_t count, size_t step, Journal *);
void stream_free(Stream *);

/* Read the next event's header, and set `event` and `time`. Returns false at the end of the stream. */
bool stream_advance_slowly(Stream *);

/* Decode the rest of that event, field by field. Returns false if it is damaged. */
bool stream_decode(Stream *, Value *values);

/* The same as `stream_advance_slowly`, with a fast path for a simple header. */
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
