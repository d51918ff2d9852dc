/* What the files of this extension share. */
#pragma once
#include "counters.h"

extern PyTypeObject ReaderType, RingType, MeterType, BlockType;

/* A word that fork wipes. `*born` is what it holds in this process, and in no descendant. */
const volatile uint64_t *process_word(uint64_t *born);

/* Map an event's first page and `data_pages` more, read-only, so that its ring overwrites itself. */
perf_page *page_map(int fd, size_t data_pages);
void page_unmap(perf_page *page, size_t data_pages);

/* Map or unmap the software groups of a reader that is `for_blocks`. */
void reader_use_pages(Reader *reader, bool use);

typedef struct {
    PyObject_HEAD
    Reader *reader;
    PyObject *owner, *extra;
    uint64_t thread; /* Python's id for it: unlike a pthread_t, that is never used again. */
    uint32_t group_count;
    size_t words, depth, capacity;
    uint64_t *starts, *gain;
    bool finished, uses_pages;
    uint32_t entries;
    uint64_t hits_at_review;
} Meter;

static inline bool meter_is_here(const Meter *meter)
{
    return meter->thread == PyThreadState_Get()->id && !reader_is_forked(meter->reader)
        && meter->group_count == meter->reader->group_count;
}

int meter_start(Meter *meter);
int meter_stop(Meter *meter); /* Its depth must not be 0. */
