/* Memory that is filled here and then owned by Arrow. */
#include "buffer.h"

#include <sys/mman.h>
#include <time.h>

/* Getting fresh memory can cost more than decoding into it, so big blocks ask for huge pages. */
#define HUGE_PAGE ((size_t)2 << 20)
#define LEAST_MAPPED (HUGE_PAGE / 2)
/* A virtual machine that gives free memory back to its host does so in huge pages, and takes milliseconds
 * to get one again. Small pages are then several times cheaper, and serve the next few blocks. */
#define SLOW_HUGE_PAGE_NS 1500000
#define BLOCKS_AFTER_SLOW 16
/* Columns advance in step. Staggered starts keep them in different sets of the processor's cache. */
#define STAGGER 320
#define STAGGER_RANGE 4096
/* Freed blocks are kept for later batches, up to this many bytes. */
#define MOST_SPARE ((size_t)64 << 20)

typedef struct {
    PyObject_HEAD
    Block block;
    size_t used;
} Buffer;

/* All threads and interpreters share the spares. One that finds them busy does without, so none ever waits,
 * not even in a fork. */
static atomic_flag are_spares_busy = ATOMIC_FLAG_INIT;
static Block spares[MOST_SPARE / LEAST_MAPPED];
static size_t spare_count, spare_size;

/* An empty block if none fits. */
static Block take_spare(size_t size)
{
    Block block = {0};
    if (atomic_flag_test_and_set(&are_spares_busy))
        return block;
    for (Block *spare = spares; !block.bytes && spare < spares + spare_count; spare++) {
        if (spare->capacity >= size && spare->capacity - size < HUGE_PAGE) {
            block = *spare;
            *spare = spares[--spare_count];
            spare_size -= block.capacity;
        }
    }
    atomic_flag_clear(&are_spares_busy);
    return block;
}

static bool keep_spare(Block block)
{
    if (atomic_flag_test_and_set(&are_spares_busy))
        return false;
    bool has_room = spare_size + block.capacity <= MOST_SPARE;
    if (has_room) {
        spares[spare_count++] = block;
        spare_size += block.capacity;
    }
    atomic_flag_clear(&are_spares_busy);
    return has_room;
}

static size_t round_up(size_t size, size_t unit)
{
    return (size + unit - 1) & -unit;
}

static int64_t cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void choose_pages(char *start, size_t size)
{
    static _Thread_local unsigned small_blocks_left;
    if (small_blocks_left) {
        small_blocks_left--;
    } else {
        madvise(start, size, MADV_HUGEPAGE);
        int64_t before = cpu_time();
        *(volatile char *)start = 0;
        if (cpu_time() - before < SLOW_HUGE_PAGE_NS)
            return;
        small_blocks_left = BLOCKS_AFTER_SLOW;
    }
    madvise(start, size, MADV_NOHUGEPAGE);
}

static Block map_block(size_t size)
{
    Block spare = take_spare(size);
    if (spare.bytes)
        return spare;
    static _Thread_local size_t stagger;
    stagger = (stagger + STAGGER) % STAGGER_RANGE;
    size = round_up(stagger + size + SLACK, HUGE_PAGE);
    char *mapped = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return (Block){0};
    char *start = (char *)round_up((uintptr_t)mapped, HUGE_PAGE);
    if (start > mapped)
        munmap(mapped, start - mapped);
    munmap(start + size, mapped + HUGE_PAGE - start);
    choose_pages(start, size);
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
    else if (!keep_spare(*block))
        munmap(block->bytes - stagger, stagger + block->capacity + SLACK);
    *block = (Block){0};
}

PyObject *block_export(Block *block, size_t used, PyTypeObject *buffer_type)
{
    if (!block->bytes)
        Py_RETURN_NONE;
    /* A few rows must not hold on to a huge page. Failing to shrink does no harm. */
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
