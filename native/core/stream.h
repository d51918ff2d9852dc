/* A stream of events in mapped files, which are valid CTF after every store. One thread uses it at a time.
 *
 * A "window" is the part of the current file that is mapped.
 *
 * Only the first packet may be empty, because Trace Compass takes an empty packet for the end of the stream. So a loss
 * is first counted in the last packet that has events. The next event gets a packet of its own, and the count then
 * moves to that packet. This tells readers exactly where the gap is.
 */
#pragma once
#include "folder.h"
#include "packet.h"

#define SPARE_FOR_SHORT_CALLS (96 * 1024)
#define STATE_VERSION 1

#define ORDER_SEAL 0x1  /* The run has ended. */
#define ORDER_CUT 0x100 /* Rotation will move the current files, so begin a new one. The writer clears this bit. */

/* A stream's hidden state file, which the recorder reads in agent/stream_files.py. */
struct stream_state {
    uint64_t version;
    uint64_t orders;   /* The recorder sets one byte of this, then waits while `progress` is odd. */
    uint64_t progress; /* Twice the events written, plus one during an append. */
    uint64_t pending;  /* The content_size that the append in flight is about to store, or 0. */
    uint64_t lost;
    uint64_t removed_files;
    uint64_t slot_size, slot_count; /* Of a ring. Each slot holds one packet. */
    uint64_t claimed, begun;        /* For how many of a ring's packets the set-up has started, and finished. */
    uint64_t first_file;            /* The number of the first file since the last cut. */
};

/* What the streams of one process and channel share. */
struct stream_set {
    struct folder folder;
    struct stream_limits limits;
    char stem[NAME_MAX + 1];
    uint64_t total_size;
    unsigned opened;
    size_t spare; /* The extra room that a new window should have for calls that will be removed again. */
};

struct window {
    char *start, *end;
};

struct stream {
    char *cursor, *limit; /* An event that ends before `limit` can be stored at once, and takes no page fault. */
    struct packet *packet;
    struct stream_state *state;
    uint64_t written;

    struct thread *borrower;
    struct stream_set *set;
    unsigned number;
    struct held_file file;
    uint64_t file_number, file_size, next_window_size;
    struct window window, old_window;

    /* The packet that counts the latest losses until the next event comes, and the values that it had before. */
    struct packet *loss_packet;
    uint64_t saved_discarded, saved_end_time;
    uint64_t settled_losses; /* The losses that have been followed by an event. */
    bool must_begin_packet, wants_spare;

    struct stream_state unshared; /* `state` points here until there is a state file. */
};

void stream_init(struct stream *stream, struct stream_set *set);

/* Create the state file. The folder must exist. This and stream_make_room return a negative errno on failure. */
int stream_open(struct stream *stream);

/* Pass false for `is_mapped` in a forked child. It has not inherited the mappings, and may have reused their
 * addresses. */
void stream_close(struct stream *stream, bool is_mapped);

/* Like append_begin, but it obeys ORDER_CUT. Returns false if the stream is sealed. */
bool stream_begin(struct stream *stream);

/* Call stream_begin before this. Afterwards, append one event of up to `size` bytes, and then call stream_settle.
 * -EDQUOT is returned when the plan's size limit is reached. */
int stream_make_room(struct stream *stream, size_t size, struct clock *clock);
void stream_settle(struct stream *stream);

void stream_count_loss(struct stream *stream, struct clock *clock);

/* Make the next event touch its pages again, with its counters paused. This is needed because writeback write-protects
 * the pages that it has cleaned. */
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

/* Mark an append as in progress. Returns false if the recorder has given the stream an order. */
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
