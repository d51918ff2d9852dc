/* A second thread that makes the slow system calls of `to_arrow` before their results are needed. */
#include "prefetcher.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Since Linux 5.14. Older kernels refuse it, and fault in each page at first use. */
#endif

/* Fault in the first region, up to the end of one huge page. The lock must be held, and is released meanwhile. */
static void fault_in_next(Prefetcher *self)
{
    Region *region = self->regions;
    char *start = region->start;
    size_t size = Py_MIN(region->size, HUGE_PAGE - (uintptr_t)start % HUGE_PAGE);
    region->start += size;
    region->size -= size;
    if (region->size == 0) {
        self->regions++;
        self->region_count--;
    }
    pthread_mutex_unlock(&self->lock);
    size_t into_page = (uintptr_t)start % getpagesize();
    madvise(start - into_page, into_page + size, MADV_POPULATE_WRITE);
    pthread_mutex_lock(&self->lock);
}

/* A failure is not reported here. The stream then reads the same place itself, and reports what it finds. */
static bool read_chunk(Chunk *chunk)
{
    if (!chunk->bytes && !(chunk->bytes = malloc(CHUNK_SIZE + SLACK)))
        return false;
    int fd = open(chunk->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    bool is_whole = pread(fd, chunk->bytes, CHUNK_SIZE, chunk->offset) == (ssize_t)CHUNK_SIZE;
    close(fd);
    memset(chunk->bytes + CHUNK_SIZE, 0, SLACK);
    return is_whole;
}

static void *run_thread(void *prefetcher)
{
    Prefetcher *self = prefetcher;
    pthread_mutex_lock(&self->lock);
    while (!self->is_stopping) {
        if (self->state == REQUESTED) {
            self->state = READING;
            pthread_mutex_unlock(&self->lock);
            bool is_read = read_chunk(&self->chunk);
            pthread_mutex_lock(&self->lock);
            self->state = is_read ? CHUNK_READ : NO_CHUNK;
            pthread_cond_broadcast(&self->has_changed);
        } else if (self->region_count) {
            fault_in_next(self);
        } else {
            pthread_cond_wait(&self->has_changed, &self->lock);
        }
    }
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

void prefetcher_start(Prefetcher *self, Region *regions, size_t count, char *spare)
{
    *self = (Prefetcher){.regions = regions, .region_count = count, .chunk.bytes = spare};
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->has_changed, NULL);
    cpu_set_t cpus;
    if (sched_getaffinity(0, sizeof cpus, &cpus) == 0 && CPU_COUNT(&cpus) == 1)
        return;
    /* The new thread blocks all signals, so that they go to the program's own threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    self->has_thread = pthread_create(&self->thread, NULL, run_thread, self) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

char *prefetcher_stop(Prefetcher *self, bool finishes_regions)
{
    pthread_mutex_lock(&self->lock);
    while (finishes_regions && self->region_count)
        fault_in_next(self);
    self->is_stopping = true;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_broadcast(&self->has_changed);
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    pthread_cond_destroy(&self->has_changed);
    pthread_mutex_destroy(&self->lock);
    return self->chunk.bytes;
}

void prefetcher_request(Prefetcher *self, const void *owner, const char *path, uint64_t offset)
{
    if (!self->has_thread || self->chunk_owner)
        return;
    self->chunk_owner = owner;
    pthread_mutex_lock(&self->lock);
    self->chunk.path = path;
    self->chunk.offset = offset;
    self->state = REQUESTED;
    pthread_mutex_unlock(&self->lock);
    pthread_cond_broadcast(&self->has_changed);
}

Chunk *prefetcher_collect(Prefetcher *self, const void *owner)
{
    if (self->chunk_owner != owner)
        return NULL;
    self->chunk_owner = NULL;
    pthread_mutex_lock(&self->lock);
    while (self->state == READING)
        pthread_cond_wait(&self->has_changed, &self->lock);
    bool is_read = self->state == CHUNK_READ;
    self->state = NO_CHUNK;
    pthread_mutex_unlock(&self->lock);
    return is_read ? &self->chunk : NULL;
}
