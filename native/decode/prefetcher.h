/* A second thread that makes the slow system calls of `to_arrow` before their results are needed.
 *
 * While one batch is filled, the thread faults in the memory of the next batch, and reads the next chunk of a stream's
 * file. It lives only while that batch is filled. If it falls behind, the first thread does the work itself.
 */
#pragma once
#include "buffer.h" /* It includes Python.h, which must come first. */

#include <pthread.h>

#define CHUNK_SIZE ((size_t)2 << 20)

typedef struct {
    char *start;
    size_t size;
} Region;

/* CHUNK_SIZE bytes of a file. */
typedef struct {
    const char *path;
    uint64_t offset;
    char *bytes; /* from malloc, with SLACK; the second thread allocates it if it is NULL */
} Chunk;

typedef struct Prefetcher {
    pthread_t thread;
    bool has_thread;
    const void *chunk_owner; /* who asked for `chunk`, or NULL. Only the first thread uses this member. */

    pthread_mutex_t lock; /* It guards all the members below, but `chunk` is the second thread's while READING. */
    pthread_cond_t has_changed;
    bool is_stopping;
    Region *regions; /* those that are left */
    size_t region_count;
    enum { NO_CHUNK, REQUESTED, READING, CHUNK_READ } state;
    Chunk chunk;
} Prefetcher;

/* Start to fault in some regions, which must stay mapped until `prefetcher_stop` returns. The array is changed.
 * `spare` is NULL, or the memory that `prefetcher_stop` returned before. */
void prefetcher_start(Prefetcher *, Region *, size_t count, char *spare);

/* End the second thread. If `finishes_regions`, first help it with the regions that are left. Returns the memory for
 * a chunk, or NULL. The caller must free it or pass it on. */
char *prefetcher_stop(Prefetcher *, bool finishes_regions);

/* Ask for a chunk. This does nothing if another request has not been collected yet. */
void prefetcher_request(Prefetcher *, const void *owner, const char *path, uint64_t offset);

/* End the owner's request. Returns the chunk if all of it was read, or else NULL. Until its next request, the caller
 * may take the chunk's `bytes`, and leave NULL or other memory of the same size there. */
Chunk *prefetcher_collect(Prefetcher *, const void *owner);
