/* Put the allocators in a state that does not depend on what the process did before. */

#include <Python.h>
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "module_slots.h"

#define SMALLEST_BLOCK 16 /* These three are pymalloc's sizes. */
#define LARGEST_BLOCK 512
#define POOL_SIZE (16 << 10)
#define MAX_FILLER ((size_t)1 << 30)
#define LARGEST_RECYCLED ((32 << 20) - (128 << 10)) /* just under glibc's DEFAULT_MMAP_THRESHOLD_MAX */

/* Only the main interpreter changes these three, and only if it has pymalloc, which needs a GIL. */
static PyObjectArenaAllocator usual;
static void *filler; /* The blocks that fill the free space. Each points to the one allocated before it. */
static bool hooked;

static atomic_bool huge_pages_off;
static _Thread_local bool filling, full;

/* An arena that does not start on a pool boundary holds one pool fewer. Aligning it takes that chance away. */
static void *map_aligned(size_t size)
{
    char *start = mmap(NULL, size + POOL_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (start == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)start % POOL_SIZE;

    if (before)
        munmap(start, before);
    munmap(start + before + size, POOL_SIZE - before);
    return start + before;
}

/* If we refuse an arena, pymalloc takes that one block from malloc. CPython also allocates its frame stacks here. */
static void *new_arena(void *context, size_t size)
{
    if (filling) {
        full = true;
        return NULL;
    }
    return size > POOL_SIZE ? map_aligned(size) : usual.alloc(context, size);
}

/* mimalloc asks for no arenas, so filling them would never end. A subinterpreter may end and free our blocks. */
static bool can_fill_arenas(void)
{
#ifdef Py_GIL_DISABLED
    return false;
#else
    const char *chosen = getenv("PYTHONMALLOC");

    return PyInterpreterState_Get() == PyInterpreterState_Main() && !(chosen && strstr(chosen, "mimalloc"));
#endif
}

/* Whether Python uses plain pymalloc. Debug hooks and tracemalloc set a context, and with PYTHONMALLOC=malloc objects
 * come from the raw allocator. The arena allocator must be the interpreter's own, which we know frees with munmap. */
static bool allocators_are_default(void)
{
    PyMemAllocatorEx objects, raw;
    Dl_info mapper, interpreter;

    PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &objects);
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
    return !objects.ctx && objects.malloc != raw.malloc && dladdr(usual.alloc, &mapper) &&
           dladdr(raw.malloc, &interpreter) && mapper.dli_fbase == interpreter.dli_fbase;
}

static void fill_arenas(void)
{
    size_t taken = 0;

    filling = true;
    for (size_t size = LARGEST_BLOCK; size >= SMALLEST_BLOCK; size -= SMALLEST_BLOCK) {
        for (full = false; !full && taken < MAX_FILLER; taken += size) {
            void **block = PyObject_Malloc(size);

            if (!block)
                break;
            *block = filler;
            filler = block;
        }
    }
    filling = false;
}

static PyObject *level(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    /* glibc keeps freed memory up to twice the largest mapped block that it has ever freed: mallopt(3). */
    void *volatile largest = malloc(LARGEST_RECYCLED);

    free(largest);
    /* One huge page replaces 512 faults, and whether the kernel has one free is a matter of chance. */
    if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 0)
        huge_pages_off = prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0) == 0;
    if (!can_fill_arenas() || hooked)
        Py_RETURN_NONE;
    PyObject_GetArenaAllocator(&usual);
    if ((hooked = allocators_are_default())) {
        PyObject_SetArenaAllocator(&(PyObjectArenaAllocator){usual.ctx, new_arena, usual.free});
        fill_arenas();
    }
    Py_RETURN_NONE;
}

static void empty_arenas(void)
{
    while (filler) {
        void **block = filler;

        filler = *block;
        PyObject_Free(block);
    }
    PyObject_SetArenaAllocator(&usual);
    hooked = false;
}

static PyObject *release(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none))
{
    if (PyInterpreterState_Get() == PyInterpreterState_Main() && hooked)
        empty_arenas();
    if (atomic_exchange(&huge_pages_off, false))
        prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"level", level, METH_NOARGS, NULL},
    {"release", release, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {ISOLATED_MODULE_SLOTS};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pmutrace._native.heap",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit_heap(void)
{
    return PyModuleDef_Init(&definition);
}
