/* Grow a stream's files so that they are valid CTF at every instant.
 *
 * A new window is first written as empty packets of one page each. It is then mapped, and a single store merges those
 * packets into one. So a kill leaves no gap of zeros and no partial header, and a full disk gives an error and not
 * SIGBUS.
 */
#include "window.h"

#include <sys/mman.h>
#include <sys/uio.h>

#include "base/memory.h"

#define MAX_WINDOW (256 * 1024)
#define PAGES_PER_WRITE 64

void put_empty_packet(const struct stream *stream, char *place, size_t size, uint64_t now, uint64_t lost)
{
    *(struct packet *)place = (struct packet){
        .magic = CTF_MAGIC,
        .stream_instance_id = stream->number,
        .timestamp_begin = now,
        .timestamp_end = now,
        .content_size = 8 * sizeof(struct packet),
        .packet_size = 8 * size,
        .events_discarded = lost,
    };
}

void window_unmap(struct window *window)
{
    if (window->start)
        SYSTEM(munmap(window->start, window->end - window->start));
    *window = (struct window){0};
}

static int open_file(struct stream *stream)
{
    char name[NAME_MAX + 1];
    struct stream_set *set = stream->set;

    if (file_is_held(&stream->file))
        return 0;
    descriptor_release(&stream->file.descriptor, false);
    name_stream_file(name, set->stem, stream->number, stream->file_number);
    int fd = stream->file_size ? folder_open_file(&set->folder, name) : folder_create_file(&set->folder, name);
    return fd < 0 ? fd : file_hold(&stream->file, fd);
}

static long write_pages(int fd, char *first, char *other, uint64_t offset, size_t size)
{
    struct iovec pages[PAGES_PER_WRITE];
    size_t page = page_size(), done = 0;

    while (done < size) {
        size_t count = SMALLER((size - done) / page, PAGES_PER_WRITE);

        for (size_t i = 0; i < count; i++)
            pages[i] = (struct iovec){done + i ? other : first, page};
        long written = SYSCALL(pwritev, fd, pages, count, offset + done, 0);
        if (written < 0)
            return done ? (long)done : written;
        done += written;
        if ((size_t)written < count * page)
            break;
    }
    return done;
}

/* Returns how many bytes were written, or a negative errno. If `lead` is not 0, the first `lead` bytes are an extra
 * empty packet with no losses.
 *
 * Packets that stay in the trace must have different begin times, because babeltrace 2.0 sorts the files of a stream by
 * that time alone.
 */
static long write_empty_packets(struct stream *stream, uint64_t offset, size_t size, size_t lead, struct clock *clock)
{
    size_t page = page_size();
    uint64_t limit = file_size_limit() & ~(uint64_t)(page - 1), lost = stream->state->lost;

    if (offset >= limit)
        return -EFBIG;
    char *memory = memory_allocate((size > page ? 3 : 2) * page);
    if (!memory)
        return -ENOMEM;
    /* Aligned, so that the kernel copies each page whole or not at all. */
    char *first = (char *)whole_pages((uintptr_t)memory), *other = first + page;
    put_empty_packet(stream, first, lead, clock_now(clock), 0);
    put_empty_packet(stream, first + lead, page - lead, clock_now(clock), lost);
    if (size > page)
        put_empty_packet(stream, other, page, clock->latest, lost);
    long written = write_pages(stream->file.descriptor.fd, first, other, offset, SMALLER(size, limit - offset));
    memory_free(memory);
    return written;
}

static int map_window(struct stream *stream, uint64_t offset, size_t size, size_t lead)
{
    long address = file_map(stream->file.descriptor.fd, size, offset);

    if (is_error(address))
        return address;
    char *start = (char *)address;
    SYSTEM(madvise(start, size, MADV_DONTFORK));
    window_unmap(&stream->old_window);
    stream->old_window = stream->window;
    stream->window = (struct window){start, start + size};
    stream->packet = (struct packet *)(start + lead);
    stream->cursor = stream->limit = (char *)(stream->packet + 1);
    store_release(stream->packet->packet_size, 8 * (size - lead));
    return 0;
}

static int advance_ring(struct stream *stream, size_t event_size, struct clock *clock)
{
    struct stream_state *state = stream->state;
    size_t size = stream->unshared.slot_size;
    uint64_t offset = state->begun % stream->unshared.slot_count * size;
    int error = sizeof(struct packet) + event_size > size ? -EMSGSIZE : open_file(stream);

    if (error)
        return error;
    store_release(state->claimed, state->begun + 1);
    long written = write_empty_packets(stream, offset, size, 0, clock);
    if (written < 0)
        return written;
    if ((size_t)written < size)
        return -ENOSPC;
    if ((error = map_window(stream, offset, size, 0)))
        return error;
    stream->file_size = LARGER(stream->file_size, offset + size);
    store_release(state->begun, state->claimed);
    return 0;
}

/* Reserve up to `wanted` bytes of the size that the plan allows this process. Returns 0 if fewer than `least` are
 * left. */
static size_t reserve_size(struct stream_set *set, size_t least, size_t wanted)
{
    uint64_t limit = set->limits.total_size ?: UINT64_MAX, used = load_relaxed(set->total_size), size;

    do {
        if ((size = SMALLER(wanted, limit - used)) < least)
            return 0;
    } while (!__atomic_compare_exchange_n(
        &set->total_size, &used, used + size, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return size;
}

static void remove_oldest_file(struct stream *stream)
{
    char name[NAME_MAX + 1];
    struct stream_set *set = stream->set;

    if (!set->limits.file_count || stream->file_number < set->limits.file_count)
        return;
    name_stream_file(name, set->stem, stream->number, stream->file_number - set->limits.file_count);
    if (folder_remove_file(&set->folder, name) == 0)
        stream->state->removed_files++;
}

/* Returns the size of the new window, or a negative errno. On a disk that is nearly full, the size is less than
 * `wanted`. */
static long append_window(struct stream *stream, size_t least, size_t wanted, size_t lead, struct clock *clock)
{
    int error = open_file(stream);
    long written = error ?: write_empty_packets(stream, stream->file_size, wanted, lead, clock);

    if (written < 0)
        return written;
    size_t size = written & ~(page_size() - 1);
    if ((error = size < least ? -ENOSPC : map_window(stream, stream->file_size, size, lead)))
        size = 0;
    /* This is safe, because the part that is cut off was never mapped. */
    if ((size_t)written > size)
        SYSTEM(ftruncate(stream->file.descriptor.fd, stream->file_size + size));
    return error ?: (long)size;
}

static int extend_file(struct stream *stream, size_t event_size, struct clock *clock)
{
    struct stream_set *set = stream->set;
    /* Readers compute losses from the difference between two packets, so a stream begins with an empty packet. */
    size_t lead = stream->packet ? 0 : sizeof(struct packet);
    size_t least = whole_pages(lead + sizeof(struct packet) + event_size), file_limit = set->limits.file_size;

    if (file_limit && stream->file_size && stream->file_size + least > file_limit) {
        file_release(&stream->file);
        stream->file_number++;
        stream->file_size = 0;
    }
    /* An aligned window can be one folio of the page cache, which is quicker to write and to map. */
    size_t wanted = stream->next_window_size - stream->file_size % stream->next_window_size;
    if (file_limit)
        wanted = SMALLER(wanted, file_limit - stream->file_size);
    if (!(wanted = reserve_size(set, least, LARGER(wanted, least))))
        return -EDQUOT;
    long size = append_window(stream, least, wanted, lead, clock);
    fetch_add(set->total_size, LARGER(size, 0) - wanted);
    if (size < 0)
        return size;
    if (!stream->file_size)
        remove_oldest_file(stream);
    stream->file_size += size;
    stream->next_window_size = SMALLER(4 * stream->next_window_size, LARGER(MAX_WINDOW, page_size()));
    return 0;
}

int window_advance(struct stream *stream, size_t size, struct clock *clock)
{
    int error = stream->unshared.slot_size ? advance_ring(stream, size, clock) : extend_file(stream, size, clock);

    file_release_if_surplus(&stream->file);
    return error;
}
