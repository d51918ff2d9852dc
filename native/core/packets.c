/* Manage the packets of a stream. */
#include <sys/file.h>
#include <sys/mman.h>

#include "window.h"

#define RING_SLOTS 8

void stream_init(struct stream *stream, struct stream_set *set)
{
    uint64_t ring_size = set->limits.ring_size;

    *stream = (struct stream){.set = set, .file = NO_FILE, .next_window_size = page_size()};
    stream->state = &stream->unshared;
    stream->unshared.version = STATE_VERSION;
    if (ring_size) {
        stream->unshared.slot_count = LARGER(2, SMALLER(ring_size / page_size(), RING_SLOTS));
        stream->unshared.slot_size = whole_pages((ring_size - 1) / stream->unshared.slot_count + 1);
    }
}

/* The flock tells the recorder that this writer is alive. The mapping keeps it held after the descriptor is closed. */
int stream_open(struct stream *stream)
{
    char name[NAME_MAX + 1];
    struct stream_set *set = stream->set;

    name_state_file(name, set->folder.run->plan.token, set->opened);
    int fd = folder_create_file(&set->folder, name);
    if (fd < 0)
        return fd;
    long error = SYSCALL(flock, fd, LOCK_SH | LOCK_NB) ?: file_write(fd, &stream->unshared, sizeof stream->unshared, 0);
    long address = error ?: file_map(fd, page_size(), 0);
    SYSCALL(close, fd);
    if (is_error(address)) {
        folder_remove_file(&set->folder, name);
        return address;
    }
    SYSTEM(madvise((void *)address, page_size(), MADV_DONTFORK));
    stream->state = (struct stream_state *)address;
    stream->number = set->opened++;
    /* The recorder seals the ledger first, and then each state file that it finds. It may have missed this new one. */
    if (ledger_is_sealed(set->folder.run->ledger))
        store_relaxed(stream->state->orders, ORDER_SEAL);
    return 0;
}

void stream_close(struct stream *stream, bool is_mapped)
{
    file_release(&stream->file);
    if (!is_mapped)
        return;
    window_unmap(&stream->window);
    window_unmap(&stream->old_window);
    if (stream_is_open(stream))
        SYSTEM(munmap(stream->state, page_size()));
}

/* Obey ORDER_CUT: stop using the current files. The next file begins like the first file of a stream, and counts only
 * the losses that the old files do not. */
static void cut(struct stream *stream)
{
    struct stream_state *state = stream->state;

    if (stream->packet) {
        state->lost -= stream->packet->events_discarded;
        stream->file_number++;
    }
    file_release(&stream->file);
    window_unmap(&stream->window);
    stream->packet = stream->loss_packet = NULL;
    stream->cursor = stream->limit = NULL;
    stream->file_size = stream->settled_losses = 0;
    stream->next_window_size = page_size();
    store_release(state->first_file, stream->file_number);
    __atomic_fetch_and(&state->orders, ~(uint64_t)ORDER_CUT, __ATOMIC_SEQ_CST);
}

bool stream_begin(struct stream *stream)
{
    while (!append_begin(stream)) {
        if (load_relaxed(stream->state->orders) != ORDER_CUT)
            return false;
        cut(stream);
    }
    return true;
}

static bool has_events(const struct stream *stream)
{
    return stream->packet && stream->cursor != (char *)(stream->packet + 1);
}

static char *next_packet_place(const struct stream *stream)
{
    return (char *)(((uintptr_t)stream->cursor + 7) & ~(uintptr_t)7);
}

/* Split the rest of the window off as a new packet. */
static void begin_packet(struct stream *stream, struct clock *clock)
{
    char *place = next_packet_place(stream);

    put_empty_packet(stream, place, stream->window.end - place, clock_now(clock), stream->state->lost);
    store_release(stream->packet->packet_size, 8 * (place - (char *)stream->packet));
    stream->packet = (struct packet *)place;
    stream->cursor = stream->limit = (char *)(stream->packet + 1);
}

int stream_make_room(struct stream *stream, size_t size, struct clock *clock)
{
    bool must_split = stream->must_begin_packet && has_events(stream);
    uintptr_t start
        = must_split ? (uintptr_t)next_packet_place(stream) + sizeof(struct packet) : (uintptr_t)stream->cursor;
    bool is_full = start + size > (uintptr_t)stream->window.end;
    bool wants_spare = stream->set->spare && (is_full || stream->wants_spare);

    stream->wants_spare = false;
    bool has_new_window = wants_spare && window_advance(stream, size + stream->set->spare, clock) == 0;
    if (!has_new_window && is_full) {
        int error = window_advance(stream, size, clock);

        if (error)
            return error;
    } else if (!has_new_window && must_split) {
        begin_packet(stream, clock);
    }
    stream->must_begin_packet = false;
    /* Touch only the pages of this event. Writeback could write-protect later pages again before they are used. */
    while (stream->limit < stream->cursor + size) {
        touch_for_writing(stream->limit);
        stream->limit = (char *)whole_pages((uintptr_t)stream->limit + 1);
    }
    touch_for_writing(stream->packet);
    touch_for_writing(&stream->state->removed_files);
    return 0;
}

/* The first event after a loss is in a new packet. Move the count of the loss there, and restore the packet that has
 * held the count until now. */
void stream_settle(struct stream *stream)
{
    if (stream->settled_losses != stream->state->lost && has_events(stream)) {
        stream->settled_losses = stream->state->lost;
        store_release(stream->packet->timestamp_begin, stream->packet->timestamp_end);
        if (stream->loss_packet) {
            store_release(stream->loss_packet->events_discarded, stream->saved_discarded);
            store_release(stream->loss_packet->timestamp_end, stream->saved_end_time);
        }
        stream->must_begin_packet = true;
        stream_expect_faults(stream);
    }
    stream->loss_packet = NULL;
    window_unmap(&stream->old_window);
}

void stream_count_loss(struct stream *stream, struct clock *clock)
{
    struct ledger *ledger = stream->set->folder.run->ledger;

    if (ledger_is_sealed(ledger) || !stream_begin(stream))
        return;
    fetch_add(ledger->lost, 1);
    uint64_t lost = ++stream->state->lost;
    if (stream->packet) {
        if (!stream->loss_packet && has_events(stream)) {
            stream->loss_packet = stream->packet;
            stream->saved_discarded = stream->packet->events_discarded;
            stream->saved_end_time = stream->packet->timestamp_end;
        }
        store_release(stream->packet->timestamp_end, clock_now(clock));
        store_release(stream->packet->events_discarded, lost);
    }
    stream->must_begin_packet = true;
    stream_expect_faults(stream);
    append_cancel(stream);
}
