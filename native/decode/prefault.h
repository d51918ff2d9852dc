/* Fault in a batch's memory ahead of the rows that are being filled, with a second thread's help.
 *
 * The kernel's work for fresh pages can take longer than decoding does.
 */
#pragma once
#include "buffer.h" /* first, as Python.h must be */

#include <pthread.h>
#include <stdatomic.h>

#define PREFAULT_ROWS 16384

typedef struct {
    char *start;
    size_t width; /* of a row */
} Stripe;

typedef struct {
    const Stripe *stripes;
    size_t stripe_count, rows;
    atomic_size_t claimed; /* the rows that either thread has begun on */
    pthread_t helper;
    bool has_helper;
} Prefault;

/* The stripes must stay mapped until `prefault_stop`. */
void prefault_start(Prefault *, const Stripe *, size_t count, size_t rows);

/* Take a share of the work, unless the helper is well past this row. */
void prefault_reach(Prefault *, size_t row);

void prefault_stop(Prefault *);

/* Fault in a range in one call, which costs half of what it does page by page. */
void prefault_range(char *start, size_t size);
