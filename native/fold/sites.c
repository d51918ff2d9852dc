/* Ask analysis/sites.py for the name of each address, and keep the answers. */
#include "sites.h"
#include "map.h"
#include "memory.h"
#include "return_addresses.h"
#include "rows.h"

enum { MAX_CACHED = 1 << 19 };
/* As in analysis/sites.py. */
enum { IS_PYTHON = 1, IS_NAMELESS = 2, IS_RUNTIME = 4, IS_KERNEL = 8 };

/* What an address means from `since` to `until`: a function, and then those that it was inlined in. */
typedef struct {
    long long since, until;
    size_t count;
    Site sites[];
} Resolved;

static Resolved *ask_python(Fold *fold, int64_t pid, uint64_t address, long long time, bool is_return, RowKind kind)
{
    PyEval_RestoreThread(fold->released);
    fold->released = NULL;
    Py_XSETREF(fold->last_symbol, PyObject_CallFunction(fold->symbol, "LKLi", (long long)pid,
                                                        (unsigned long long)address, time, is_return));
    PyObject *names;
    long long since, until;
    if (!fold->last_symbol || !PyArg_ParseTuple(fold->last_symbol, "O!LL", &PyTuple_Type, &names, &since, &until))
        longjmp(fold->escape, 1);
    Resolved *found = allocate(fold, sizeof(Resolved) + PyTuple_GET_SIZE(names) * sizeof(Site));
    *found = (Resolved){since, until, PyTuple_GET_SIZE(names)};
    for (size_t at = 0; at < found->count; at++) {
        const char *name;
        Py_ssize_t size;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(names, at), "y#i", &name, &size, &found->sites[at].traits))
            longjmp(fold->escape, 1);
        found->sites[at].row = row_of(fold, kind, TEXT_FORMAT, name, size);
    }
    fold->released = PyEval_SaveThread();
    return found;
}

/* The result lasts until the next call. */
static const Resolved *resolve(Fold *fold, int64_t pid, uint64_t address, int64_t time, bool is_return, RowKind kind)
{
    Map *cache = &fold->rows_by_address;
    uint64_t key = (address >> 63 ? 0 : (uint64_t)pid) << 1 | is_return;
    Resolved *known = map_get(cache, key, address);
    if (likely(known && known->since <= time && time < known->until))
        return known;
    if (!known && cache->used >= MAX_CACHED) {
        for (size_t at = 0; at < cache->size; at++)
            release(fold, cache->entries[at].value);
        release(fold, cache->entries);
        *cache = (Map){0};
    }
    Resolved *found = ask_python(fold, pid, address, time, is_return, kind);
    map_put(fold, cache, key, address, found);
    release(fold, known);
    return found;
}

Row *row_of_address(Fold *fold, int64_t pid, uint64_t address, RowKind kind)
{
    const Resolved *found = resolve(fold, pid, address, fold->now, false, kind);
    return found->count ? found->sites[0].row : NULL;
}

static void append(Fold *fold, Path *path, const Resolved *more)
{
    while (path->used + more->count > path->size)
        path->sites = doubled(fold, path->sites, &path->size, sizeof(Site));
    for (size_t at = 0; at < more->count; at++) {
        path->sites[path->used++] = more->sites[at];
        path->traits |= more->sites[at].traits;
    }
}

/* Find the innermost frame of a program that has no lines, if the first line above it is the C library's. That line
 * only started the program or called it back, and must not get its cost. */
static const Site *called_by_runtime(const Path *path)
{
    const Site *innermost = NULL;
    for (const Site *site = path->sites; site < path->sites + path->used; site++) {
        if (!(site->traits & IS_NAMELESS))
            return site->traits & IS_RUNTIME ? innermost : NULL;
        if (!innermost && !(site->traits & IS_KERNEL))
            innermost = site;
    }
    return NULL;
}

/* With --by line or --by file, a frame that has no line counts as part of its caller. So do the frames of the
 * interpreter in a stack that has Python frames. */
static void leave_out(Path *path)
{
    int unwanted = IS_NAMELESS | (path->traits & IS_PYTHON ? IS_RUNTIME : 0);
    if (!(path->traits & unwanted))
        return;
    const Site *spared = path->traits & IS_PYTHON ? NULL : called_by_runtime(path);
    size_t kept = 0;
    for (size_t at = 0; at < path->used; at++)
        if (!(path->sites[at].traits & unwanted) || &path->sites[at] == spared)
            path->sites[kept++] = path->sites[at];
    path->used = kept ? kept : 1;
}

static bool holds(const Value *chain, uint64_t address)
{
    for (uint64_t at = 0; at < chain->size; at++)
        if (chain->items[at].u == address)
            return true;
    return false;
}

const Path *path_of(Fold *fold, int64_t pid, int64_t time, const Value *ip, const Value *chain)
{
    Path *path = &fold->path;
    unsigned seen = 0;
    path->used = path->traits = 0;
    /* If the sample is in the kernel and the chain covers only user space, the chain lacks the sample's address. */
    if (ip && !holds(chain, ip->u))
        append(fold, path, resolve(fold, pid, ip->u, time, false, SAMPLE_ROW));
    for (uint64_t at = 0; at < chain->size; at++) {
        uint64_t word = chain->items[at].u;
        if (!is_mode_mark(word))
            append(fold, path, resolve(fold, pid, word, time, is_return_address(word, &seen), SAMPLE_ROW));
    }
    leave_out(path);
    return path;
}
