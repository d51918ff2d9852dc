/* Watch the boards, and read the plans on those boards that can be trusted. */
#include "board.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/files.h"
#include "base/memory.h"

#define ROOTS_HOME "/run/pmutrace"
#define PAGE_WORDS 2 /* The page holds a version, and then the generation. */
#define SUFFIX ".run"

struct board {
    char *page_path; /* NULL if the slot is free. */
    bool is_standing, is_mapped;
    const uint64_t *page; /* It is never unmapped. The next board in this slot uses the same address. */
    uint64_t generation;
    dev_t device;
    ino_t inode;
};

struct watch watches[WATCHES];

static struct board boards[MAX_BOARDS];
static uid_t user;

/* These are static so that storing a path cannot fail. A process that had lost a board's path could not report that to
 * any run. */
static char page_paths[MAX_BOARDS][PATH_MAX], chosen_home[PATH_MAX];

#define for_each_board(board) \
    for (struct board *board = boards; board < boards + MAX_BOARDS; board++) \
        if (board->page_path)

bool is_temporary_error(int error)
{
    return error && error != -ENOENT && error != -ENOTDIR && error != -EACCES && error != -EPERM && error != -ELOOP
        && error != -ENAMETOOLONG && error != -EINVAL && error != -EPROTO;
}

void boards_watch_word(const uint64_t *word)
{
    for (int i = 0; i < WATCHES; i++)
        watches[i] = (struct watch){word, 1};
}

static void drop(struct board *board)
{
    *board = (struct board){.page = board->page};
}

/* Add a board unless it is known. If all slots are in use, it replaces another board. */
static void add(const char *folder, size_t length, bool is_standing)
{
    struct board *slot = NULL;

    for (struct board *board = boards; board < boards + MAX_BOARDS; board++) {
        if (board->page_path && !strncmp(board->page_path, folder, length)
            && !strcmp(board->page_path + length, "/page")) {
            board->is_standing |= is_standing;
            return;
        }
        if (!slot || (slot->page_path && (!board->page_path || slot->is_standing)))
            slot = board;
    }
    if (length + sizeof "/page" > PATH_MAX)
        return;
    drop(slot);
    slot->page_path = page_paths[slot - boards];
    strcpy(mempcpy(slot->page_path, folder, length), "/page");
    slot->is_standing = is_standing;
}

/* Find the uid under which this user's state is kept. After `unshare -Ur` an ordinary user has uid 0, but the state
 * stays under the uid outside the namespace. control/home.py follows the same rule. */
static uid_t state_owner(void)
{
    struct stat status;
    char text[64], *rest;

    if (user != 0 || SYSTEM(stat("/run", &status)) || status.st_uid == 0
        || file_read_text("/proc/self/uid_map", text, sizeof text) <= 0)
        return user;
    return strtoul(text, &rest, 10) == 0 ? strtoul(rest, NULL, 10) : user;
}

static void add_standing_boards(void)
{
    char path[PATH_MAX + sizeof "/4294967295"];
    const char *home = chosen_home[0] ? chosen_home : ROOTS_HOME;

    user = geteuid();
    uid_t owner = state_owner();
    for_each_board (board)
        board->is_standing = false;
    if (chosen_home[0] || owner == 0)
        snprintf(path, sizeof path, "%s/%u", home, owner);
    else
        snprintf(path, sizeof path, "/tmp/pmutrace-%u", owner);
    add(path, strlen(path), true);
    snprintf(path, sizeof path, "%s/public", home);
    if (user != 0)
        add(path, strlen(path), true);
}

static void choose_home(const char *home)
{
    if (home[0] != '/' && SYSCALL(getcwd, chosen_home, sizeof chosen_home - 1) > 0)
        strcat(chosen_home, "/");
    strncat(chosen_home, home, sizeof chosen_home - strlen(chosen_home) - 1);
}

void boards_choose(const char *places, const char *home)
{
    for (const char *end; places && *places; places = end + (*end == '\n'))
        if ((end = strchrnul(places, '\n')) > places)
            add(places, end - places, false);
    chosen_home[0] = 0;
    if (home && *home)
        choose_home(home);
    add_standing_boards();
}

/* Returns 1 if the page is now a different file, 0 if it is the same file, or a negative errno. */
static int check_page(const struct board *board)
{
    struct stat now;
    int error = SYSTEM(stat(board->page_path, &now));

    return error ?: now.st_ino != board->inode || now.st_dev != board->device;
}

bool boards_were_replaced(void)
{
    for_each_board (board) {
        int change = check_page(board);

        if (change == 1 || (change == -ENOENT && (board->inode || !board->is_standing)))
            return true;
    }
    return geteuid() != user;
}

/* The new page replaces the old one at the same address in one step, because other threads may be reading it. */
static int map_page(struct board *board, int fd)
{
    long address = SYSTEM(mmap(NULL, page_size(), PROT_READ, MAP_SHARED, fd, 0)), place = address;

    if (!is_error(address) && board->page) {
        place = SYSTEM(mremap((void *)address, page_size(), page_size(), MREMAP_MAYMOVE | MREMAP_FIXED, board->page));
        if (is_error(place))
            SYSTEM(munmap((void *)address, page_size()));
    }
    if (is_error(place))
        return place;
    board->page = (const uint64_t *)place;
    board->is_mapped = true;
    return 0;
}

static int open_page(struct board *board)
{
    struct stat status;
    int fd = file_open(AT_FDCWD, board->page_path, O_RDONLY);

    if (fd < 0 && is_temporary_error(fd))
        return fd;
    /* A page that we may not open is remembered too, so that it does not look new at each tick. */
    int error = fd >= 0 ? SYSTEM(fstat(fd, &status)) : SYSTEM(stat(board->page_path, &status));
    /* The file's owner could truncate it, and reading the page would then raise SIGBUS. So we map only a file of root
     * or of this user. */
    if (!error && fd >= 0 && S_ISREG(status.st_mode) && status.st_size >= 8 * PAGE_WORDS
        && (status.st_uid == 0 || status.st_uid == user))
        error = map_page(board, fd);
    if (!error) {
        board->device = status.st_dev;
        board->inode = status.st_ino;
    }
    if (fd >= 0)
        SYSCALL(close, fd);
    return error;
}

struct reading {
    int (*on_plan)(struct plan *plan, int parse_error);
    int folder, error;
    uid_t owner;
};

static int read_file(const struct reading *reading, int fd, char **bytes, size_t *size)
{
    struct stat status;
    int error = SYSTEM(fstat(fd, &status));

    if (error)
        return error;
    if (!S_ISREG(status.st_mode) || status.st_uid != reading->owner || status.st_size > MAX_PLAN_SIZE)
        return -EINVAL;
    if (!(*bytes = memory_allocate(status.st_size + 1)))
        return -ENOMEM;
    long got = SYSCALL(read, fd, *bytes, status.st_size);
    *size = LARGER(got, 0);
    return SMALLER(got, 0);
}

static void read_plan(const char *name, void *argument)
{
    struct reading *reading = argument;
    size_t length = strlen(name), size = 0;
    struct plan plan = {0};

    if (name[0] == '.' || length < strlen(SUFFIX) || strcmp(name + length - strlen(SUFFIX), SUFFIX))
        return;
    int fd = file_open(reading->folder, name, O_RDONLY);
    int error = fd < 0 ? fd : read_file(reading, fd, &plan.bytes, &size);
    if (fd >= 0)
        SYSCALL(close, fd);
    if (!error) {
        error = plan_parse(&plan, plan.bytes, size);
        error = reading->on_plan(&plan, error);
    }
    plan_free(&plan);
    if (is_temporary_error(error))
        reading->error = error;
}

/* We trust a board that only this user can reach. Other users than root also trust a board that only root can write.
 * Root's own programs use root's private board, and must not join the same runs twice. */
static bool is_trusted(const struct stat *status)
{
    if (status->st_uid == 0 && status->st_mode & S_IROTH)
        return user != 0 && !(status->st_mode & 0022);
    return status->st_uid == user && !(status->st_mode & 0077);
}

static int read_board(const struct board *board, struct reading *reading)
{
    char path[PATH_MAX];
    struct stat status;

    snprintf(path, sizeof path, "%.*s", (int)(strlen(board->page_path) - strlen("/page")), board->page_path);
    if ((reading->folder = file_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY)) < 0)
        return reading->folder;
    int error = SYSTEM(fstat(reading->folder, &status));
    if (!error && is_trusted(&status)) {
        reading->owner = status.st_uid;
        error = folder_list(reading->folder, read_plan, reading);
    }
    SYSCALL(close, reading->folder);
    return error;
}

int boards_read(int (*on_plan)(struct plan *plan, int parse_error))
{
    struct reading reading = {.on_plan = on_plan};

    if (geteuid() != user)
        add_standing_boards();
    for_each_board (board) {
        int error = check_page(board);

        if (error == 1)
            error = open_page(board);
        if (board->is_mapped)
            board->generation = load_acquire(board->page[1]);
        if (error == -ENOENT && board->is_standing)
            board->inode = 0;
        else if (error == -ENOENT)
            drop(board);
        if (!error)
            error = read_board(board, &reading);
        if (is_temporary_error(error))
            reading.error = error;
    }
    return reading.error;
}

static void set_watch(int index, const uint64_t *word, uint64_t seen)
{
    store_release(watches[index].word, word);
    store_release(watches[index].seen, seen);
}

void boards_mark_read(void)
{
    int count = 1;

    for_each_board (board)
        if (board->is_mapped && board->is_standing && count < WATCHES)
            set_watch(count++, &board->page[1], board->generation);
    while (count < WATCHES)
        set_watch(count++, watches[0].word, 1);
}
