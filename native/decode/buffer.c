/* Blocks of memory that the decoder fills and then gives to Arrow. */
#include "buffer.h"

#include <sys/mman.h>

/* A block of this size or more asks for huge pages. With small pages, the kernel takes longer to provide the
 * memory than the decoder takes to fill it. */
#define LEAST_MAPPED (HUGE_PAGE / 2)
/* All columns are written at the same row. Each block starts at a different offset in its page, so that the
 * columns use different sets of the processor's cache. */
#define STAGGER 320
#define STAGGER_RANGE 4096

typedef struct {
    PyObject_HEAD
    Block block;
    size_t used;
} Buffer;

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & -unit;
}

static Block map_block(size_t size)
{
    static _Thread_local size_t stagger;
    stagger = (stagger + STAGGER) % STAGGER_RANGE;
    size = round_up(stagger + size + SLACK, HUGE_PAGE);
    /* A huge page must be aligned, so map more than is needed and cut off both ends. */
    char *mapped = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return (Block){0};
    char *start = (char *)round_up((uintptr_t)mapped, HUGE_PAGE);
    if (start > mapped)
        munmap(mapped, start - mapped);
    munmap(start + size, mapped + HUGE_PAGE - start);
    madvise(start, size, MADV_HUGEPAGE);
    return (Block){start + stagger, size - stagger - SLACK};
}

bool block_grow(Block *block, size_t used, size_t size)
{
    Block grown = size >= LEAST_MAPPED ? map_block(size) : (Block){malloc(size + SLACK), size};
    if (!grown.bytes)
        return false;
    if (used)
        memcpy(grown.bytes, block->bytes, used);
    block_free(block);
    *block = grown;
    return true;
}

void block_free(Block *block)
{
    size_t stagger = (uintptr_t)block->bytes % STAGGER_RANGE;
    if (block->capacity < LEAST_MAPPED)
        free(block->bytes);
    else
        munmap(block->bytes - stagger, stagger + block->capacity + SLACK);
    *block = (Block){0};
}

PyObject *block_export(Block *block, size_t used, PyTypeObject *buffer_type)
{
    if (!block->bytes)
        Py_RETURN_NONE;
    /* Shrink the block, so that a few rows do not keep a whole huge page. It does no harm if this fails. */
    if (used < LEAST_MAPPED / 4 && used < block->capacity / 4)
        block_grow(block, used, used);
    Buffer *self = PyObject_New(Buffer, buffer_type);
    if (self) {
        self->block = *block;
        self->used = used;
        *block = (Block){0};
    }
    return (PyObject *)self;
}

static int buffer_get(Buffer *self, Py_buffer *view, int flags)
{
    return PyBuffer_FillInfo(view, (PyObject *)self, self->block.bytes, self->used, true, flags);
}

static void buffer_dealloc(Buffer *self)
{
    block_free(&self->block);
    free_object(self);
}

static PyType_Slot slots[] = {
    {Py_tp_dealloc, buffer_dealloc},
    {Py_bf_getbuffer, buffer_get},
    {0},
};

PyType_Spec buffer_spec = {
    .name = "pmutrace._native.decode.Buffer",
    .basicsize = sizeof(Buffer),
    .flags = TYPE_FLAGS | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
