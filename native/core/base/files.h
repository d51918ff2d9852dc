/* Use files in a way that is safe inside another program. Functions return a negative errno on failure. */
#pragma once
#include <fcntl.h>
#include <sys/stat.h>

#include "base/descriptors.h"

/* A file that we keep open. The program may close the descriptor and get the same number for a file of its own, so we
 * remember which file it was. */
struct held_file {
    struct descriptor descriptor;
    dev_t device;
    ino_t inode;
};

#define NO_FILE ((struct held_file){.descriptor = {.fd = -1}})

int file_hold(struct held_file *file, int fd);
bool file_is_held(const struct held_file *file);
void file_release(struct held_file *file);

/* Call this after each use of a file that could be opened again by its name. */
static inline void file_release_if_surplus(struct held_file *file)
{
    if (file->descriptor.is_surplus)
        file_release(file);
}

/* Open a file. This does not follow a symbolic link at the end of the path, and does not block on a pipe. */
int file_open(int folder, const char *path, int flags);

/* Open a file, or create it if it is missing. A new file gets exactly this mode, whatever the umask is. */
int file_create(int folder, const char *path, mode_t mode);

/* Read up to `size` - 1 bytes of a file, and end them with a NUL. */
int file_read_text(const char *path, char *text, size_t size);

/* The largest size that a file may have. A write beyond it would send SIGXFSZ to the program. */
uint64_t file_size_limit(void);

int file_write(int fd, const void *bytes, size_t size, uint64_t offset);

/* Map a part of a file for writing, and fault its pages in. Returns the address, or a negative errno. */
long file_map(int fd, size_t size, uint64_t offset);

/* Call `visit` for each name in an open folder, except "." and "..". */
int folder_list(int fd, void (*visit)(const char *name, void *argument), void *argument);

/* If a store to this address would take a page fault, take that fault now. The content does not change. */
static inline void touch_for_writing(void *address)
{
    __atomic_fetch_or((char *)address, 0, __ATOMIC_RELAXED);
}
