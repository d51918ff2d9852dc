/* Fault in a batch's memory ahead of the rows that are being filled. */
#include "prefault.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14. Before it, the pages come when they are touched. */
#endif

#define LEAST_ROWS_FOR_HELP (8 * PREFAULT_ROWS)

void prefault_range(char *start, size_t size)
{
    size_t into_page = (uintptr_t)start % getpagesize();
    if (size)
        madvise(start - into_page, into_page + size, MADV_POPULATE_WRITE);
}

static bool take_share(Prefault *self)
{
    size_t row = atomic_fetch_add(&self->claimed, PREFAULT_ROWS);
    if (row >= self->rows)
        return false;
    size_t count = Py_MIN(PREFAULT_ROWS, self->rows - row);
    for (const Stripe *stripe = self->stripes; stripe < self->stripes + self->stripe_count; stripe++)
        prefault_range(stripe->start + row * stripe->width, count * stripe->width);
    return true;
}

static void *help(void *self)
{
    while (take_share(self))
        continue;
    return NULL;
}

void prefault_start(Prefault *self, const Stripe *stripes, size_t count, size_t rows)
{
    *self = (Prefault){.stripes = stripes, .stripe_count = count, .rows = rows};
    cpu_set_t cpus;
    if (rows < LEAST_ROWS_FOR_HELP ||
        (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1))
        return;
    /* Signals are for the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    self->has_helper = pthread_create(&self->helper, NULL, help, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void prefault_reach(Prefault *self, size_t row)
{
    /* The helper may still be at the last share that was claimed. */
    while (atomic_load(&self->claimed) < row + (1 + self->has_helper) * PREFAULT_ROWS && take_share(self))
        continue;
}

void prefault_stop(Prefault *self)
{
    atomic_store(&self->claimed, self->rows);
    if (self->has_helper)
        pthread_join(self->helper, NULL);
}
