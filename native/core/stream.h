/* A stream of events in mapped files, which are valid CTF after every store. One thread uses it at a time.
 *
 * No packet but the first is empty, since Trace Compass takes an empty one for the end of the stream. So a loss is
 * counted in the last packet that has events. When the next event comes, it gets a packet of its own, and the count
 * moves there. That tells readers exactly where the gap is.
 */
#pragma once
#include "folder.h"
#include "packet.h"

#define SPARE_FOR_SHORT_CALLS (96 * 1024)
#define STATE_VERSION 1

#define ORDER_SEAL 0x1  /* The run has ended. */
#define ORDER_CUT 0x100 /* The files so far go to an archive, so begin another. The writer clears this. */

/* A stream's hidden state file, which the recorder reads in agent/stream_files.py. */
struct stream_state {
    uint64_t version;
    uint64_t orders;    /* The recorder sets one byte of this, then waits while `progress` is odd. */
    uint64_t progress;  /* Twice the events written, plus one during an append. */
    uint64_t pending;   /* The content_size that the append in flight is about to store, or 0. */
    uint64_t lost;
    uint64_t removed_files;
    uint64_t slot_size, slot_count; /* of a ring */
    uint64_t claimed, begun;        /* How many of a ring's packets it has started, and finished, to set up. */
    uint64_t first_file;            /* The number of the first file since the last cut. */
};

/* What the streams of one process and channel share. */
struct stream_set {
    struct folder folder;
    struct stream_limits limits;
    char stem[NAME_MAX + 1];
    uint64_t total_size;
    unsigned opened;
    size_t spare; /* The room that a new window should have for calls that will be taken back. */
};

struct window {
    char *start, *end;
};

struct stream {
    char *cursor, *limit; /* Up to `limit`, an event can be stored with no more ado, and with no page fault. */
    struct packet *packet;
    struct stream_state *state;
    uint64_t written;

    struct thread *borrower;
    struct stream_set *set;
    unsigned number;
    struct held_file file;
    uint64_t file_number, file_size, next_window_size;
    struct window window, old_window;

    /* The packet that holds a count of losses for the time being, and what it said before. */
    struct packet *holder;
    uint64_t own_count, own_end;
    uint64_t placed_losses; /* Those that an event has followed. */
    bool must_begin_packet, wants_spare;

    struct stream_state unshared; /* It stands in until there is a state file. */
};

void stream_init(struct stream *stream, struct stream_set *set);

/* Give it its state file, once the folder has been made. This and stream_make_room return a negative errno. */
int stream_open(struct stream *stream);

/* In a forked child the mappings are gone already, and their addresses may be in use again. */
void stream_close(struct stream *stream, bool is_mapped);

/* As append_begin, but it obeys an order to cut. Returns false if the stream is sealed. */
bool stream_begin(struct stream *stream);

/* Call stream_begin first. After this, append one event of up to `size` bytes, then call stream_settle.
 * -EDQUOT is the plan's own limit. */
int stream_make_room(struct stream *stream, size_t size, struct clock *clock);
void stream_settle(struct stream *stream);

void stream_count_loss(struct stream *stream, struct clock *clock);

/* Writeback protects the pages that it has cleaned. After this, the next event touches its pages again. */
static inline void stream_expect_faults(struct stream *stream)
{
    stream->limit = stream->cursor;
}

static inline bool stream_is_open(const struct stream *stream)
{
    return stream->state != &stream->unshared;
}

static always_inline void append_cancel(struct stream *stream)
{
    store_release(stream->state->progress, 2 * stream->written);
}

/* Returns false if the stream has orders. */
static always_inline bool append_begin(struct stream *stream)
{
    store_relaxed(stream->state->progress, 2 * stream->written + 1);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (likely(!load_relaxed(stream->state->orders)))
        return true;
    append_cancel(stream);
    return false;
}

/* The store to content_size is what makes an event part of the trace. */
static always_inline void append_commit(struct stream *stream, char *end, uint64_t now)
{
    struct stream_state *state = stream->state;
    struct packet *packet = stream->packet;
    uint64_t content_size = 8 * (end - (char *)packet);

    stream->cursor = end;
    state->pending = content_size;
    packet->timestamp_end = now;
    store_release(packet->content_size, content_size);
    store_release(state->progress, 2 * ++stream->written);
    store_release(state->pending, 0);
}
