/* Fault in memory on a second thread, before it is needed. */
#include "prefault.h"

#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Since Linux 5.14. Older kernels refuse it, and fault in each page at first use. */
#endif

static void *fault_in_regions(void *prefault)
{
    Prefault *self = prefault;
    for (size_t i; (i = atomic_fetch_add(&self->next, 1)) < self->region_count;) {
        Region region = self->regions[i];
        size_t into_page = (uintptr_t)region.start % getpagesize();
        madvise(region.start - into_page, into_page + region.size, MADV_POPULATE_WRITE);
    }
    return NULL;
}

void prefault_start(Prefault *self, const Region *regions, size_t count)
{
    *self = (Prefault){.regions = regions, .region_count = count};
    cpu_set_t cpus;
    if (count == 0 || (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1))
        return;
    /* The new thread blocks all signals, so that they go to the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    self->has_thread = pthread_create(&self->thread, NULL, fault_in_regions, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void prefault_finish(Prefault *self)
{
    fault_in_regions(self);
    if (self->has_thread)
        pthread_join(self->thread, NULL);
}

void prefault_cancel(Prefault *self)
{
    atomic_store(&self->next, self->region_count);
    prefault_finish(self);
}
