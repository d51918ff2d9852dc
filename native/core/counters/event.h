/* The kernel's calls for one perf event of the calling thread. */
#pragma once
#include <linux/perf_event.h>

#include "base/system.h"

/* The kernel increases `lock` each time that it schedules the event on a CPU. It does so for software events too. */
typedef const volatile struct perf_event_mmap_page perf_page;

/* Returns a descriptor, or a negative errno. `leader` is -1 for an event that leads its own group. */
int event_open(const struct perf_event_attr *attr, int leader);

/* An event that counts nothing, and that needs no privilege. */
struct perf_event_attr event_dummy(void);

/* Ask for as few wake-ups as the kernel allows, for a ring that nobody waits on. */
void event_quiet_ring(struct perf_event_attr *attr);

/* Map the event's first page and `data_pages` more. Returns NULL on failure. The mapping keeps the event alive. It is
 * read-only, which makes the kernel overwrite old records when the ring is full. */
perf_page *event_map(int fd, size_t data_pages);
void event_unmap(perf_page *page, size_t data_pages);

/* Open and map an event, and keep no descriptor. Returns NULL if either step fails. */
perf_page *event_open_mapped(const struct perf_event_attr *attr, size_t data_pages);

void event_close(int fd);
