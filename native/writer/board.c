/* Notice that runs have started or stopped, from the boards' mapped pages. */
#include "writer.h"

#include <fcntl.h>
#include <sys/mman.h>

#define MAPPED_SIZE 16 /* a version, then the generation */

struct board board = {.stale = true, .epoch = 1, .ticks = 1};

static bool page_was_replaced(const struct page *page)
{
    struct stat now;

    if (stat(page->path, &now) < 0)
        now = (struct stat){0};
    return now.st_ino != page->identity.st_ino || now.st_dev != page->identity.st_dev;
}

static void page_map(struct page *page)
{
    int fd = open(page->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    struct stat *status = &page->identity;

    if (fd < 0) {
        /* A page that is denied stays so. After any other failure, the next tick tries again. */
        if (errno != EACCES || stat(page->path, status) < 0)
            *status = (struct stat){0};
        return;
    }
    /* Whoever owns the file could truncate it, which would be SIGBUS here. */
    if (fstat(fd, status) == 0 && S_ISREG(status->st_mode) && status->st_size >= MAPPED_SIZE
        && (status->st_uid == 0 || status->st_uid == geteuid())) {
        const uint64_t *words = mmap(NULL, MAPPED_SIZE, PROT_READ, MAP_SHARED, fd, 0);
        if (words != MAP_FAILED) {
            page->generation = words + 1;
            page->seen = *page->generation;
        }
    }
    close(fd);
}

PyObject *board_watch(PyObject *Py_UNUSED(module), PyObject *paths)
{
    Py_ssize_t count = PyList_Size(paths);
    struct page *pages = count < 0 ? NULL : calloc(count + 1, sizeof *pages);

    if (!pages)
        return count < 0 ? NULL : PyErr_NoMemory();
    for (int i = 0; i < board.count; i++) {
        if (board.pages[i].generation)
            munmap((void *)(board.pages[i].generation - 1), MAPPED_SIZE);
        free(board.pages[i].path);
    }
    free(board.pages);
    board.pages = pages;
    board.mapped = board.count = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        const char *path = PyBytes_AsString(PyList_GET_ITEM(paths, i));
        struct page page = {.path = path ? strdup(path) : NULL};

        if (!page.path)
            return path ? PyErr_NoMemory() : NULL;
        page_map(&page);
        pages[board.count++] = page.generation ? pages[board.mapped] : page;
        if (page.generation)
            pages[board.mapped++] = page;
    }
    Py_RETURN_NONE;
}

static void tick(Thread *thread)
{
    hush_begin(thread);
    for (int i = 0; i < board.count; i++)
        board.stale |= page_was_replaced(&board.pages[i]);
    board.epoch += board.rebind;
    board.rebind = false;
    board.ticks++;
    board.next_tick = coarse_now() + TICK_NS;
    threads_reap();
    streams_touch();
    hush_end(thread);
}

bool board_catch_up(void)
{
    struct excursion excursion;
    Thread *thread = thread_current();

    if (!thread || !runtime)
        return false;
    if (thread->busy)
        return true;
    if (coarse_now() >= board.next_tick)
        tick(thread);
    if (!board.stale && !board_moved())
        return board.recording;
    /* Until the runs are known, every other thread comes here too, and waits. */
    board.stale = true;
    board.next_tick = 0;
    if (!runtime_enter(thread, &excursion, true))
        return board.recording;
    if (board.stale || board_moved()) {
        board.stale = true;
        board.next_tick = 0;
        PyObject *recording = runtime_checked(thread, PyObject_CallMethod(runtime, "refresh", NULL));
        board.stale = !recording;
        board.next_tick = coarse_now() + TICK_NS;
        board.epoch++;
        if (recording)
            board.recording = recording == Py_True;
        Py_XDECREF(recording);
        if (board.recording)
            tasks_follow();
    }
    runtime_leave(thread, &excursion);
    return board.recording;
}

PyObject *board_refresh(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    struct excursion excursion;
    Thread *thread = thread_current();

    /* A refresh that is under way in another thread may have read the boards too early. */
    bool entered = thread && runtime_enter(thread, &excursion, true);
    board.stale = true;
    board.next_tick = 0;
    if (entered)
        runtime_leave(thread, &excursion);
    board_catch_up();
    Py_RETURN_NONE;
}
