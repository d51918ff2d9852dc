/* Join a run, and keep its output folder within reach. */
#include "run.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define MAX_NOTE_FILES 16

/* Open this user's folder in the output, and create it if necessary. If the output itself was removed, it stays so. */
static int open_own_folder(const struct plan *plan, char path[PATH_MAX])
{
    if (snprintf(path, PATH_MAX, "%s/ust/%u", plan->output, geteuid()) >= PATH_MAX)
        return -ENAMETOOLONG;
    int error = SYSTEM(mkdir(path, 0700));
    if (!error)
        SYSTEM(chmod(path, 0700));
    int fd = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY);
    /* Report why mkdir failed. A full disk must not look like a removed output, or the process would never try
     * again. */
    return fd == -ENOENT && error && error != -EEXIST ? error : fd;
}

int run_move(struct run *run, const struct plan *plan)
{
    char path[PATH_MAX];
    struct stat status;
    struct held_file folder = NO_FILE;
    int fd = open_own_folder(plan, path), error = fd < 0 ? fd : file_hold(&folder, fd);

    if (!error)
        error = SYSTEM(fstat(folder.descriptor.fd, &status));
    /* All users can write to the output of root's run, so another user could have created this folder. */
    if (!error && !plan->ledger_path[0] && (status.st_uid != geteuid() || status.st_mode & 0077))
        error = -EPERM;
    char *copy = error ? NULL : memory_copy(path, strlen(path) + 1);
    if (!copy) {
        file_release(&folder);
        return error ?: -ENOMEM;
    }
    file_release(&run->folder);
    memory_free(run->folder_path);
    run->folder = folder;
    run->folder_path = copy;
    /* Root's recorder makes this folder writable for all users, inside a folder that only root can enter. So a process
     * that gives up root can still write through its descriptor. The new files must then allow that too. */
    bool is_open_to_all = status.st_mode & S_IWOTH;
    run->file_mode = is_open_to_all ? 0666 : 0600;
    run->folder_mode = is_open_to_all ? 0777 : 0700;
    store_relaxed(run->is_cut_off, false);
    return 0;
}

/* Create the ledger in the output. Several processes may do this at once; the later ones change nothing. */
static int make_own_ledger(const struct run *run)
{
    if (sizeof(struct ledger) > file_size_limit())
        return -EFBIG;
    int fd = file_create(run->folder.descriptor.fd, ".ledger", 0600);
    int error = fd < 0 ? fd : SYSCALL(fallocate, fd, 0, (off_t)0, (off_t)sizeof(struct ledger));

    if (fd >= 0 && error == -EOPNOTSUPP)
        error = SYSTEM(ftruncate(fd, sizeof(struct ledger)));
    if (fd >= 0 && error)
        SYSCALL(close, fd);
    return error ?: fd;
}

static int open_ledger(struct run *run, const struct plan *plan)
{
    int fd = plan->ledger_path[0] ? file_open(AT_FDCWD, plan->ledger_path, O_RDWR) : make_own_ledger(run);

    if (fd < 0)
        return fd;
    int error = ledger_map(&run->ledger, fd);
    SYSCALL(close, fd);
    return error;
}

int run_join(struct run **joined, struct plan *plan)
{
    struct run *run = memory_allocate(sizeof *run);

    if (!run)
        return -ENOMEM;
    run->folder = NO_FILE;
    /* A process that has the ledger but no folder can still count the events that it loses. */
    int error = run_move(run, plan);
    if (!error || plan->ledger_path[0])
        error = open_ledger(run, plan);
    if (error) {
        run_leave(run);
        return error;
    }
    run->plan = *plan;
    *plan = (struct plan){0};
    *joined = run;
    return 0;
}

void run_leave(struct run *run)
{
    file_release(&run->folder);
    ledger_unmap(run->ledger);
    plan_free(&run->plan);
    memory_free(run->folder_path);
    memory_free(run);
}

static int open_folder_again(struct run *run)
{
    struct held_file before = run->folder;

    if (!run->folder_path)
        return run_move(run, &run->plan);
    descriptor_release(&run->folder.descriptor, false);
    int fd = file_open(AT_FDCWD, run->folder_path, O_RDONLY | O_DIRECTORY);
    int error = fd < 0 ? fd : file_hold(&run->folder, fd);
    if (!error && (run->folder.inode != before.inode || run->folder.device != before.device)) {
        /* After chroot or a mount, the path leads somewhere else. */
        file_release(&run->folder);
        error = -ENOENT;
    }
    run->folder.inode = before.inode;
    run->folder.device = before.device;
    store_relaxed(run->is_cut_off, error == -EACCES || error == -ENOENT);
    return error;
}

int run_folder(struct run *run)
{
    lock_take(&run->folder_lock);
    int error = file_is_held(&run->folder) ? 0 : open_folder_again(run), fd = run->folder.descriptor.fd;
    lock_release(&run->folder_lock);
    return error ?: fd;
}

bool run_folder_was_removed(struct run *run)
{
    struct stat status;
    int fd = run_folder(run);

    return fd >= 0 && SYSTEM(fstat(fd, &status)) == 0 && status.st_nlink == 0;
}

/* The first two words of the command line, without their folders. */
static const char *command_line(char buffer[PATH_MAX])
{
    int size = file_read_text("/proc/self/cmdline", buffer, PATH_MAX / 2);
    const char *second = buffer + SMALLER((int)strlen(buffer) + 1, LARGER(size, 0));

    snprintf(buffer + PATH_MAX / 2, PATH_MAX / 2, "%.60s%s%.60s", program_invocation_short_name, *second ? " " : "",
        basename(second));
    return buffer + PATH_MAX / 2;
}

/* Every release of pmutrace shows the text of a file called .note-TOKEN-* in its summary. */
void run_report_failure(const struct plan *plan, int error)
{
    char path[PATH_MAX], name[NAME_MAX + 1], text[PATH_MAX];
    int folder = open_own_folder(plan, path);

    if (folder < 0)
        return;
    if (error == -EPROTO)
        snprintf(text, sizeof text,
            "%s recorded nothing: its pmutrace reads plans of version %d, and this recording's has version %llu "
            "(pmutrace %s); install the same pmutrace for both",
            program_invocation_name, PLAN_VERSION, (unsigned long long)plan->version, plan->release);
    else if (error == -ESRCH)
        snprintf(text, sizeof text, "'%s' was started out of the recording's reach, so its events are not counted: "
            "keep PMUTRACE_BOARDS in its environment", command_line(path));
    else
        snprintf(text, sizeof text, "%s could not join the recording (errno %d), so its events are not counted",
            program_invocation_name, -error);
    unsigned number = hash_bytes(HASH_START, text, strlen(text)) % MAX_NOTE_FILES;
    snprintf(name, sizeof name, ".note-%s-%u", plan->token, number);
    int fd = file_create(folder, name, 0600);
    if (fd >= 0) {
        file_write(fd, text, strlen(text) + 1, 0);
        SYSCALL(close, fd);
    }
    SYSCALL(close, folder);
}
