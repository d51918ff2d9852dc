/* The reader of native/writer, and of nothing else. */
#pragma once
#include "counters.h"

extern PyTypeObject ReaderType;

/* A word that fork wipes. `*born` is what it holds in this process, and in no descendant. */
const volatile uint64_t *process_word(uint64_t *born);

/* Map an event's first page and `data_pages` more, read-only, so that its ring overwrites itself. */
perf_page *page_map(int fd, size_t data_pages);
void page_unmap(perf_page *page, size_t data_pages);

/* Map or unmap the software groups of a reader that is `for_blocks`. */
void reader_use_pages(Reader *reader, bool use);
