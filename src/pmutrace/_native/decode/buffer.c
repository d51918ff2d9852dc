/* Memory that is filled here and then owned by Arrow. */
#include "buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include "cursor.h"

/* Faulting fresh memory in a page at a time would cost more than decoding, so big blocks ask for huge pages. */
#define HUGE_PAGE ((size_t)2 << 20)
#define LEAST_MAPPED (HUGE_PAGE / 2)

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
    size = round_up(size + SLACK, HUGE_PAGE);
    char *start = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return (Block){0};
    char *bytes = (char *)round_up((uintptr_t)start, HUGE_PAGE);
    if (bytes > start)
        munmap(start, bytes - start);
    munmap(bytes + size, start + HUGE_PAGE - bytes);
    madvise(bytes, size, MADV_HUGEPAGE);
    return (Block){bytes, size - SLACK};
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
    if (block->capacity >= LEAST_MAPPED)
        munmap(block->bytes, block->capacity + SLACK);
    else
        free(block->bytes);
    *block = (Block){0};
}

PyObject *block_export(Block *block, size_t used)
{
    if (!block->bytes)
        Py_RETURN_NONE;
    /* A few rows must not hold on to a huge page. Failing to shrink does no harm. */
    if (used < LEAST_MAPPED / 4 && used < block->capacity / 4)
        block_grow(block, used, used);
    Buffer *self = PyObject_New(Buffer, &BufferType);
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
    PyObject_Free(self);
}

PyTypeObject BufferType = {
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pmutrace._native.decode.Buffer",
    .tp_basicsize = sizeof(Buffer),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)buffer_dealloc,
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = (getbufferproc)buffer_get},
};
