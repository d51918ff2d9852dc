/* Files, as a library inside someone else's program must use them. Functions return a negative errno on failure. */
#pragma once
#include <fcntl.h>
#include <sys/stat.h>

#include "base/descriptors.h"

/* A file that stays open. The program may close its descriptor, and then use the number for a file of its own. */
struct held_file {
    struct descriptor descriptor;
    dev_t device;
    ino_t inode;
};

#define NO_FILE ((struct held_file){.descriptor = {.fd = -1}})

int file_hold(struct held_file *file, int fd);
bool file_is_held(const struct held_file *file);
void file_release(struct held_file *file);

/* Call this after each use of a file that can be opened again. */
static inline void file_put_down(struct held_file *file)
{
    if (file->descriptor.is_surplus)
        file_release(file);
}

/* It follows no link at the end of the path, and waits for no pipe. */
int file_open(int folder, const char *path, int flags);

/* Open a file, and make it if need be, with exactly this mode whatever the program's umask is. */
int file_create(int folder, const char *path, mode_t mode);

/* Read up to `size` - 1 bytes of a file, and end them with a NUL. */
int file_read_text(const char *path, char *text, size_t size);

/* The size past which a write would bring the program a SIGXFSZ. */
uint64_t file_size_limit(void);

int file_write(int fd, const void *bytes, size_t size, uint64_t offset);

/* Map a part of a file for writing, with its pages in place. Returns an address, or a negative errno. */
long file_map(int fd, size_t size, uint64_t offset);

/* Call `visit` for each name in an open folder, but for "." and "..". */
int folder_list(int fd, void (*visit)(const char *name, void *argument), void *argument);

/* Take the page fault now that a store to this address could take later. */
static inline void touch_for_writing(void *address)
{
    __atomic_fetch_or((char *)address, 0, __ATOMIC_RELAXED);
}
