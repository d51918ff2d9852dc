/* Append packets so that the file is a valid stream at every instant, whenever this process is killed.
 *
 * Trace Compass stops reading a stream at any empty packet except the first, so a loss cannot have a packet of its
 * own. Its count goes in the packet of the next event. Until that event comes, the count is written into the header
 * of the last packet.
 */
#include "append.h"

#include <errno.h>
#include <unistd.h>

static bool put(Stream *stream, const void *data, size_t size, uint64_t offset)
{
    while (size) {
        ssize_t done = pwrite(stream->fd, data, size, offset);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0) {
            stream->error = done ? errno : ENOSPC;
            return false;
        }
        data = (const char *)data + done;
        size -= done;
        offset += done;
    }
    return true;
}

static struct cpu_packet empty_packet(const Stream *stream, size_t size, uint64_t time)
{
    return (struct cpu_packet){
        .packet = {.magic = CTF_MAGIC,
                   .stream_instance_id = stream->cpu,
                   .timestamp_begin = time,
                   .timestamp_end = time,
                   .content_size = HEADER * 8,
                   .packet_size = size * 8,
                   .events_discarded = stream->loss_in_file},
        .packet_seq_num = stream->sequence,
        .cpu_id = stream->cpu,
    };
}

/* The padding for a packet that ends at `end`, such that no packet header ever crosses a block boundary. */
static size_t padding(uint64_t end)
{
    size_t used = end % BLOCK;

    if (used && used < HEADER)
        return HEADER - used;
    return used > BLOCK - HEADER ? BLOCK - used : 0;
}

/* Grow the file by one empty packet for each block, so that it is valid even if the write is cut short. Then merge
 * those into one packet that is all padding, where events can be written without being seen. */
static bool grow(Stream *stream, size_t size, uint64_t time, char *filler)
{
    struct cpu_packet header;
    uint64_t sequence = stream->sequence;

    for (size_t at = 0, piece; at < size; at += piece) {
        piece = Py_MIN(size - at, BLOCK - (stream->size + at) % BLOCK);
        header = empty_packet(stream, piece, time);
        header.packet_seq_num = sequence++;
        memcpy(filler + at, &header, HEADER);
    }
    header = empty_packet(stream, size, time);
    return put(stream, filler, size, stream->size) && put(stream, &header, HEADER, stream->size);
}

/* A header lies within one block, so it changes in one step. This needs no room on a disk that is full. */
static void amend_last(Stream *stream, uint64_t end, uint64_t discarded)
{
    struct cpu_packet header = stream->last_header;

    header.packet.timestamp_end = end;
    header.packet.events_discarded = discarded;
    if (put(stream, &header, HEADER, stream->last_packet))
        stream->loss_in_file = discarded;
}

static bool write_packet(Stream *stream, char *packet, struct cpu_packet *header, char *filler)
{
    size_t size = header->packet.content_size / 8, padded = size + padding(stream->size + size);
    bool whole;

    header->packet.packet_size = padded * 8;
    memcpy(packet, header, HEADER);
    memset(packet + size, 0, padded - size);
    if (stream->size % BLOCK + padded <= BLOCK)
        whole = put(stream, packet, padded, stream->size);
    else
        whole = grow(stream, padded, header->packet.timestamp_begin, filler)
                && put(stream, packet + HEADER, padded - HEADER, stream->size + HEADER)
                && put(stream, packet, HEADER, stream->size);
    if (!whole && ftruncate(stream->fd, stream->size) < 0)
        stream->error = errno;
    return whole;
}

/* Undo what `write_loss` wrote, but keep a count of up to `kept`. */
static void retract(Stream *stream, uint64_t kept)
{
    const struct packet last = stream->last_header.packet;

    if (stream->is_amended && stream->has_event_packet) {
        uint64_t discarded = Py_MAX(last.events_discarded, Py_MIN(stream->loss_in_file, kept));
        amend_last(stream, last.timestamp_end, discarded);
    } else if (stream->is_amended) {
        if (ftruncate(stream->fd, stream->size) < 0)
            stream->error = errno;
        stream->loss_in_file = last.events_discarded;
    }
}

void retract_loss(Stream *stream)
{
    retract(stream, 0);
    stream->is_amended = false;
}

bool append_packet(Stream *stream, char *packet, size_t size, uint64_t begin, uint64_t end, char *filler)
{
    struct cpu_packet header = empty_packet(stream, size, begin);

    header.packet.timestamp_end = end;
    header.packet.content_size = size * 8;
    header.packet.events_discarded = stream->lost + stream->dropped - stream->archived;
    retract(stream, header.packet.events_discarded);
    if (!write_packet(stream, packet, &header, filler))
        return false;
    if (stream->has_event_packet)
        retract_loss(stream);
    stream->is_amended = false;
    stream->has_event_packet = size > HEADER;
    stream->loss_in_file = header.packet.events_discarded;
    stream->last_header = header;
    stream->last_packet = stream->size;
    stream->size += header.packet.packet_size / 8;
    stream->sequence++;
    return true;
}

void append_opening(Stream *stream)
{
    char packet[2 * HEADER];

    append_packet(stream, packet, HEADER, stream->time, stream->time, NULL);
}

void write_loss(Stream *stream, uint64_t time, uint64_t lost)
{
    uint64_t end = Py_MAX(time, stream->time);
    uint64_t discarded = Py_MAX(lost, stream->lost) + stream->dropped - stream->archived;

    if (stream->fd < 0)
        return;
    stream->is_amended = true;
    if (stream->has_event_packet) {
        amend_last(stream, end, discarded);
        return;
    }
    /* A header always fits in what is left of a block, so this needs no filler. */
    char packet[2 * HEADER];
    struct cpu_packet header = empty_packet(stream, HEADER, stream->time);

    header.packet.timestamp_end = end;
    header.packet.events_discarded = discarded;
    if (write_packet(stream, packet, &header, NULL))
        stream->loss_in_file = discarded;
}

void write_new_loss(Stream *stream, uint64_t lost)
{
    if (Py_MAX(lost, stream->lost) + stream->dropped > stream->archived + stream->loss_in_file)
        write_loss(stream, stream_now(stream), lost);
}
