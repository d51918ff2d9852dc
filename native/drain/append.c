/* Append packets so that the file is a valid stream at every instant, whenever this process is killed. */
#include "stream.h"

#include <errno.h>
#include <stddef.h>
#include <unistd.h>

#define HEADER sizeof(struct cpu_packet)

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
                   .events_discarded = stream->lost + stream->dropped},
        .packet_seq_num = stream->sequence,
        .cpu_id = stream->cpu,
    };
}

/* The padding after which a whole header fits on either side of `end`, within its block. */
static size_t padding(uint64_t end)
{
    size_t used = end % BLOCK;

    if (used && used < HEADER)
        return HEADER - used;
    return used > BLOCK - HEADER ? BLOCK - used : 0;
}

/* Grow the file by one empty packet for each block, then merge them into one that is all padding. */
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

bool append_packet(Stream *stream, char *packet, size_t size, uint64_t begin, char *filler)
{
    size_t padded = size + padding(stream->size + size);
    struct cpu_packet header = empty_packet(stream, padded, begin);
    bool whole;

    header.packet.timestamp_end = stream->time;
    header.packet.content_size = size * 8;
    memcpy(packet, &header, HEADER);
    memset(packet + size, 0, padded - size);
    if (stream->size % BLOCK + padded <= BLOCK)
        whole = put(stream, packet, padded, stream->size);
    else
        whole = grow(stream, padded, begin, filler)
                && put(stream, packet + HEADER, padded - HEADER, stream->size + HEADER)
                && put(stream, packet, HEADER, stream->size);
    if (!whole) {
        if (ftruncate(stream->fd, stream->size) < 0)
            stream->error = errno;
        return false;
    }
    stream->last_packet = stream->size;
    stream->size += padded;
    stream->sequence++;
    return true;
}

void append_mark(Stream *stream, uint64_t time)
{
    char packet[2 * HEADER];
    uint64_t begin = stream->time, discarded = stream->lost + stream->dropped;

    stream->time = Py_MAX(time, begin);
    /* A header always fits in what is left of a block, so this needs no filler. */
    if (stream->fd < 0 || append_packet(stream, packet, HEADER, begin, NULL) || !stream->size)
        return;
    /* The disk is full, but the last packet can still tell of the loss. */
    put(stream, &discarded, sizeof discarded, stream->last_packet + offsetof(struct packet, events_discarded));
}
