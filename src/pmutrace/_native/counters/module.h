/* What the files of this extension share. */
#pragma once
#include "counters.h"

extern PyTypeObject ReaderType, RingType, MeterType, BlockType;

/* A word that fork wipes. `*born` is what it holds in this process, and in no descendant. */
const volatile uint64_t *process_word(uint64_t *born);

/* Map an event's first page and `data_pages` more, read-only, so that its ring overwrites itself. */
perf_page *page_map(int fd, size_t data_pages);
void page_unmap(perf_page *page, size_t data_pages);
