/* One CPU's BPF ring, and the CTF stream that it is drained into. */
#pragma once
#include <Python.h>
#include <stdbool.h>

#include "packet.h"

#define PACKET_MAX (256 * 1024)
/* A write that SIGKILL cuts short ends on a page boundary, and every page size is a multiple of this. */
#define BLOCK 4096

/* For one thread at a time. No GIL guards it: without stacks, it is drained and fed with the GIL released. */
typedef struct {
    PyObject_HEAD
    int ring_fd;
    size_t ring_size;
    uint64_t *consumer;       /* The kernel's page for our position. */
    const uint64_t *producer; /* Its page for its own, which the data follow, mapped twice over. */
    const uint64_t *ring_lost; /* Where programs count the events that found the ring full, or NULL. */

    int fd, error;   /* With no file, or after an error, events are dropped and counted. */
    uint32_t cpu;
    bool has_events; /* whether this file does */
    uint64_t size, limit;

    uint64_t last_packet;          /* its offset */
    struct cpu_packet last_header; /* as it was first written */
    bool has_event_packet;         /* Unlike `has_events`, this leaves out the packet that is being built. */
    bool is_amended;               /* `tell_loss` has written since the last packet. */
    long long namespace_offset;    /* this process's CLOCK_MONOTONIC less the trace's clock */
    uint64_t told;                 /* the count of lost events that the file ends with */

    PyObject *builder, *capturer; /* NULL unless the ring holds captures among its events */
    uint64_t defined_until;       /* The definitions before this position in the ring have been taken. */
    uint64_t stacks_lost;

    uint64_t sequence, time;
    uint64_t written, lost, dropped; /* The ring lost `lost`; we took `dropped` from it and could not store them. */
    uint64_t archived;               /* Of those two, what the files before the last cut tell of. */
    bool is_opened;                  /* It has had its opening packet since the last cut. */
} Stream;

/* Space to build in, which the streams of one loop share. */
struct workspace {
    char packet[PACKET_MAX + BLOCK];
    char filler[PACKET_MAX + BLOCK];
    char event[UINT16_MAX + 8]; /* a record with its stack */
};

/* Append a packet of `size` bytes, all but whose header is in place. False, with `error` set, if that failed. */
bool append_packet(Stream *stream, char *packet, size_t size, uint64_t begin, uint64_t end, char *filler);

/* Append the stream's first packet, which has no events. Readers count loss from one packet to the next. */
void append_opening(Stream *stream);

/* Make the file reach to `time`, and tell of all loss so far, of which the ring's is `lost`.
 * The next packet takes that over, so that the loss has its exact place among the events.
 */
void tell_loss(Stream *stream, uint64_t time, uint64_t lost);

/* Undo `tell_loss`, before the stream goes on in another file. */
void retract_loss(Stream *stream);
