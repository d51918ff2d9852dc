/* Keep in memory the part of a stream's file that is being decoded. */
#include "prefetcher.h"
#include "stream.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A chunk starts this far before the window's end, so that it has all of the event that crosses that end. */
#define CHUNK_OVERLAP 4096

static ssize_t read_file(Stream *self, uint64_t offset, size_t size)
{
    int fd = open(self->files[self->file], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    ssize_t done = fd < 0 || fstat(fd, &status) < 0 ? -1 : 0;
    if (done == 0) {
        self->file_size = status.st_size;
        size_t left = offset < self->file_size ? self->file_size - offset : 0;
        size = size < left ? size : left;
        if (size > self->window_capacity || !self->window_memory) {
            free(self->window_memory);
            self->window_memory = malloc(size + SLACK);
            self->window_capacity = self->window_memory ? size : 0;
            done = self->window_memory ? 0 : -1;
        }
        self->window = self->window_memory;
    }
    while (done >= 0 && (size_t)done < size) {
        ssize_t more = pread(fd, self->window + done, size - done, offset + done);
        if (more == 0)
            self->file_size = offset + (size = done);
        else if (more > 0 || errno != EINTR)
            done = more < 0 ? -1 : done + more;
    }
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
    return done;
}

bool move_window(Stream *self, uint64_t offset, size_t least)
{
    /* Drop a chunk that was asked for earlier. If the file is still being written, it is older than this window. */
    if (self->prefetcher)
        prefetcher_collect(self->prefetcher, self);
    ssize_t size = read_file(self, offset, least > self->window_step ? least : self->window_step);
    self->is_file_known = true;
    self->window_offset = offset;
    self->window_size = size < 0 ? 0 : size;
    if (size < 0) {
        char text[80];
        note_damage(self, offset, "%s", strerror_r(errno, text, sizeof text));
        self->file_size = 0;
        return false;
    }
    memset(self->window + size, 0, SLACK);
    return true;
}

/* Ask the prefetcher for the chunk that follows the window. */
static void request_chunk(Stream *self)
{
    if (self->prefetcher && self->window_size > CHUNK_OVERLAP && window_end(self) + CHUNK_SIZE <= self->file_size)
        prefetcher_request(self->prefetcher, self, self->files[self->file], window_end(self) - CHUNK_OVERLAP);
}

/* Make the prefetcher's chunk the window, from `offset` on. Returns false if it does not have `least` bytes there. */
static bool move_window_to_chunk(Stream *self, uint64_t offset, size_t least)
{
    Chunk *chunk = self->prefetcher ? prefetcher_collect(self->prefetcher, self) : NULL;
    if (!chunk || offset < chunk->offset || offset + least >= chunk->offset + CHUNK_SIZE)
        return false;
    char *old_memory = self->window_memory;
    if (self->window_capacity != CHUNK_SIZE) {
        free(old_memory);
        old_memory = NULL;
    }
    self->window_memory = chunk->bytes;
    chunk->bytes = old_memory;
    self->window_capacity = CHUNK_SIZE;
    self->window = self->window_memory + (offset - chunk->offset);
    self->window_offset = offset;
    self->window_size = chunk->offset + CHUNK_SIZE - offset;
    return true;
}

bool advance_window(Stream *self, uint64_t offset, size_t least)
{
    if (!move_window_to_chunk(self, offset, least) && !move_window(self, offset, least))
        return false;
    request_chunk(self);
    return true;
}

void count_progress(Stream *self, uint64_t offset)
{
    if (offset > self->counted) {
        __atomic_store_n(&self->journal->bytes_read, self->journal->bytes_read + offset - self->counted,
                         __ATOMIC_RELAXED);
        self->counted = offset;
    }
}

void point_input_at_window(Stream *self)
{
    uint64_t limit =
        window_end(self) > self->packet_offset ? (window_end(self) - self->packet_offset) * 8 : 0;
    self->in.origin = (uintptr_t)self->window + self->packet_offset - self->window_offset;
    self->in.limit = limit < self->in.end ? limit : self->in.end;
}

static bool grow_arena(Arena *arena, size_t least)
{
    size_t capacity = least * 2 + 16 < MAX_VALUES ? least * 2 + 16 : MAX_VALUES;
    free(arena->values);
    arena->values = malloc(capacity * sizeof(Value));
    arena->capacity = arena->values ? capacity : 0;
    return arena->values;
}

const char *prepare_retry(Stream *self, Outcome outcome, uint64_t restart, size_t most)
{
    Input *in = &self->in;
    in->position = restart;
    if (outcome == NEEDS_VALUES)
        return grow_arena(in->arena, in->needed) ? NULL : "does not fit in memory";
    if (outcome == BAD_TAG)
        return "has a variant whose tag chooses no option";
    if (outcome == TOO_MANY_VALUES)
        return "has more array items than the limit";
    if (outcome == TOO_WIDE)
        return "has a variable-length integer past the limit of 64 bits";
    if (outcome == MIXED_ORDERS)
        return "has fields of both byte orders in one byte";
    if (outcome == WRONG_UUID)
        return "has another UUID than the metadata";
    if (outcome == DECODED)
        return "takes no space";
    if (in->needed > in->end)
        return "runs past the end of its packet";
    uint64_t offset = self->packet_offset + restart / 8,
             size = in->needed / 8 + (in->needed % 8 > 0) - restart / 8;
    if (offset + size > self->file_size)
        return "is cut short by the end of the file";
    if (size > most)
        return "is larger than the limit";
    count_progress(self, offset);
    if (!advance_window(self, offset, Py_MIN(size * 2, most)) || self->window_size < size)
        return "is cut short by the end of the file";
    point_input_at_window(self);
    return NULL;
}
