/* One CPU's BPF ring, and the CTF stream that it is drained into. */
#pragma once
#include <Python.h>
#include <stdbool.h>
#include <time.h>

#include "packet.h"

#define HEADER sizeof(struct cpu_packet)
#define PACKET_MAX (256 * 1024)
/* A write that SIGKILL cuts short ends on a page boundary, and every page size is a multiple of this. */
#define BLOCK 4096

/* Only one thread may use a stream at a time. The GIL does not ensure that, because it is released while a stream
 * without stacks is drained or fed. */
typedef struct {
    PyObject_HEAD
    uint32_t cpu;
    long long namespace_offset; /* this process's CLOCK_MONOTONIC minus the trace's clock */

    /* The ring. `ring_fd` is -1 if the stream has none. */
    int ring_fd;
    size_t ring_size;
    uint64_t *consumer;        /* the page that holds our position */
    const uint64_t *producer;  /* The page that holds the kernel's position. The data follow it, mapped twice. */
    const uint64_t *ring_lost; /* where programs count the events that found the ring full, or NULL */

    /* The current file. With no file, or after an error, events are dropped and counted. */
    int fd, error;
    uint64_t size, limit;
    bool has_events;               /* in the file, or in the packet that is being built for it */
    bool has_event_packet;         /* whether the last packet in the file has events */
    bool is_amended;               /* whether `write_loss` has written since the last packet */
    uint64_t last_packet;          /* its offset */
    struct cpu_packet last_header; /* as it was first written */
    uint64_t loss_in_file;         /* the count of lost events that the file ends with */

    /* The stream as a whole. */
    uint64_t sequence;  /* the number of the next packet */
    uint64_t time;      /* of the last event */
    uint64_t written;   /* events that are in a file */
    uint64_t lost;      /* events that found the ring full */
    uint64_t dropped;   /* events that were taken from the ring, but could not be stored */
    uint64_t archived;  /* the part of `lost` and `dropped` that files before the last cut have counted */
    bool is_opened;     /* whether the opening packet was written since the last cut */

    /* Stacks. The two objects are NULL unless the ring holds captures among its events. */
    PyObject *builder, *capturer;
    uint64_t defined_until; /* The capturer has been given the definitions before this position in the ring. */
    uint64_t stacks_lost;
} Stream;

/* Memory in which packets are built. The streams of one loop share it. */
struct workspace {
    char packet[PACKET_MAX + BLOCK];
    char filler[PACKET_MAX + BLOCK];
    char event[UINT16_MAX + 8]; /* a record with its stack */
};

/* The current time on the trace's clock. */
static inline uint64_t stream_now(const Stream *stream)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec - stream->namespace_offset;
}
