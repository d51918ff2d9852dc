/* The extension's entry point, with what it keeps for the whole process. */
#include "module.h"

#include <fcntl.h>
#include <sys/mman.h>

static volatile uint64_t *wiped;

const volatile uint64_t *process_word(uint64_t *born)
{
    static uint64_t generation;

    if (!*wiped)
        *wiped = ++generation;
    *born = generation;
    return wiped;
}

static void wipe(void)
{
    *wiped = 0;
}

perf_page *page_map(int fd, size_t data_pages)
{
    perf_page *page = mmap(NULL, (1 + data_pages) * getpagesize(), PROT_READ, MAP_SHARED, fd, 0);

    if (page == MAP_FAILED)
        return NULL;
    (void)page->lock; /* Take the fault now, and not between two readings. */
    return page;
}

void page_unmap(perf_page *page, size_t data_pages)
{
    if (page)
        munmap((void *)page, (1 + data_pages) * getpagesize());
}

/* The limit is raised and put back under the GIL, so that no Python thread sees it or forks with it. */
static PyObject *set_aside(PyObject *Py_UNUSED(module), PyObject *number)
{
    struct rlimit limit;
    int fd = PyObject_AsFileDescriptor(number), moved = -1;

    if (fd < 0)
        return NULL;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || (rlim_t)fd < limit.rlim_cur / 4)
        return PyLong_FromLong(fd);
    if (limit.rlim_cur < limit.rlim_max
        && setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max}) == 0) {
        moved = fcntl(fd, F_DUPFD_CLOEXEC, (int)limit.rlim_cur);
        setrlimit(RLIMIT_NOFILE, &limit);
    }
    if (moved < 0 && (rlim_t)fd < limit.rlim_cur - limit.rlim_cur / 4)
        return PyLong_FromLong(fd);
    close(fd);
    errno = EMFILE;
    return moved < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(moved);
}

static PyMethodDef methods[] = {
    {"set_aside", set_aside, METH_O, NULL},
    {0},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "pmutrace._native.oldcounters", .m_methods = methods};

PyMODINIT_FUNC PyInit_oldcounters(void)
{
    if (!wiped) {
        void *page = mmap(NULL, getpagesize(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (page == MAP_FAILED)
            return PyErr_SetFromErrno(PyExc_OSError);
        wiped = page;
        /* The advice also covers a bare clone(), which runs no handler. */
        if (madvise(page, getpagesize(), MADV_WIPEONFORK) < 0)
            pthread_atfork(NULL, NULL, wipe);
    }
    PyObject *module = PyModule_Create(&definition);

    if (module
        && (PyModule_AddType(module, &ReaderType)
            || PyModule_AddIntMacro(module, READ_DONE) || PyModule_AddIntMacro(module, READ_LOST_PMU)
            || PyModule_AddIntMacro(module, WAY_READ)
            || PyModule_AddIntMacro(module, WAY_RING) || PyModule_AddIntMacro(module, WAY_CLOCK)
            || PyModule_AddIntMacro(module, WAY_STILL) || PyModule_AddIntMacro(module, WAY_DIRECT)
            || PyModule_AddIntMacro(module, WAY_SWITCHES)))
        Py_CLEAR(module);
    return module;
}
