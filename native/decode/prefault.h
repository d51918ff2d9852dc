/* Fault in memory on a second thread, before it is needed.
 *
 * The kernel can take longer to provide fresh pages than the decoder takes to fill them. So while one batch is
 * filled, a second thread gets the pages for the next batch.
 */
#pragma once
#include "buffer.h" /* It includes Python.h, which must come first. */

#include <pthread.h>
#include <stdatomic.h>

typedef struct {
    char *start;
    size_t size;
} Region;

typedef struct {
    const Region *regions;
    size_t region_count;
    atomic_size_t next; /* the first region that no thread has taken */
    pthread_t thread;
    bool has_thread;
} Prefault;

/* Start to fault in some regions. They must stay mapped until `prefault_finish` or `prefault_cancel` returns. */
void prefault_start(Prefault *, const Region *, size_t count);

/* Help with the regions that are left, then wait for the second thread. */
void prefault_finish(Prefault *);

/* Drop the regions that are left, then wait for the second thread. */
void prefault_cancel(Prefault *);
