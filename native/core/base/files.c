/* Open, write, map and list files. */
#include "base/files.h"

#include <string.h>
#include <sys/mman.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23 /* Linux 5.14 */
#endif

/* This and file_is_held do not use libc's fstat, which would cost each forked child one more page fault. */
int file_hold(struct held_file *file, int fd)
{
    struct stat status;
    int error = SYSCALL(fstat, fd, &status);

    if (error) {
        SYSCALL(close, fd);
        return error;
    }
    file->device = status.st_dev;
    file->inode = status.st_ino;
    return descriptor_hold(&file->descriptor, fd, FOR_FILE);
}

bool file_is_held(const struct held_file *file)
{
    struct stat status;

    return file->descriptor.fd >= 0 && SYSCALL(fstat, file->descriptor.fd, &status) == 0
        && status.st_ino == file->inode && status.st_dev == file->device;
}

void file_release(struct held_file *file)
{
    descriptor_release(&file->descriptor, file_is_held(file));
}

int file_open(int folder, const char *path, int flags)
{
    return WITH_ROOM(SYSCALL(openat, folder, path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0600));
}

int file_create(int folder, const char *path, mode_t mode)
{
    int fd = file_open(folder, path, O_RDWR | O_CREAT | O_EXCL);

    if (fd == -EEXIST)
        return file_open(folder, path, O_RDWR);
    if (fd >= 0)
        SYSTEM(fchmod(fd, mode));
    return fd;
}

int file_read_text(const char *path, char *text, size_t size)
{
    int fd = file_open(AT_FDCWD, path, O_RDONLY);

    text[0] = 0;
    if (fd < 0)
        return fd;
    int length = SYSCALL(read, fd, text, size - 1);
    text[LARGER(length, 0)] = 0;
    SYSCALL(close, fd);
    return length;
}

uint64_t file_size_limit(void)
{
    struct rlimit limit;

    return SYSTEM(getrlimit(RLIMIT_FSIZE, &limit)) == 0 ? limit.rlim_cur : 0;
}

int file_write(int fd, const void *bytes, size_t size, uint64_t offset)
{
    if (offset + size > file_size_limit())
        return -EFBIG;
    for (size_t done = 0; done < size;) {
        long written = SYSCALL(pwrite64, fd, (const char *)bytes + done, size - done, offset + done);

        if (written <= 0)
            return written ? written : -ENOSPC;
        done += written;
    }
    return 0;
}

long file_map(int fd, size_t size, uint64_t offset)
{
    long address = SYSTEM(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset));

    /* EFAULT means that the first store to the mapping would raise SIGBUS, as on a full disk. */
    if (!is_error(address) && SYSTEM(madvise((void *)address, size, MADV_POPULATE_WRITE)) == -EFAULT) {
        SYSTEM(munmap((void *)address, size));
        return -ENOSPC;
    }
    return address;
}

int folder_list(int fd, void (*visit)(const char *name, void *argument), void *argument)
{
    struct entry {
        uint64_t inode, next;
        uint16_t size;
        uint8_t type;
        char name[];
    };
    char entries[1024] __attribute__((aligned(8)));
    long size;

    while ((size = SYSCALL(getdents64, fd, entries, sizeof entries)) > 0) {
        for (long at = 0; at < size;) {
            const struct entry *entry = (const struct entry *)(entries + at);

            if (strcmp(entry->name, ".") && strcmp(entry->name, ".."))
                visit(entry->name, argument);
            at += entry->size;
        }
    }
    return size;
}
