/* Allocate blocks whose sizes are powers of two from mapped chunks. A large block gets a mapping of its own. */
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct lock memory_lock;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)

/* The sanitizers can check a block only if it comes from malloc. */
void *memory_allocate(size_t size)
{
    return INJECTED_FAULT("mmap") ? NULL : calloc(1, size + !size);
}

void memory_free(void *memory)
{
    free(memory);
}

#else

#define SMALLEST_SHIFT 5
#define LARGEST_SHIFT 14
#define CHUNK_SIZE (256 * 1024)

struct block {
    size_t size;
    struct block *next_free;
};

static struct block *free_blocks[LARGEST_SHIFT + 1];
static char *chunk, *chunk_end;

static void *map(size_t size)
{
    long address = SYSTEM(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));

    return is_error(address) ? NULL : (void *)address;
}

static int shift_for(size_t size)
{
    return LARGER(SMALLEST_SHIFT, 64 - __builtin_clzl(size - 1));
}

static struct block *take_block(int shift)
{
    struct block *block = free_blocks[shift];
    size_t size = (size_t)1 << shift;

    if (block) {
        free_blocks[shift] = block->next_free;
        return block;
    }
    if ((size_t)(chunk_end - chunk) < size) {
        char *fresh = map(CHUNK_SIZE);

        if (!fresh)
            return NULL;
        chunk = fresh;
        chunk_end = fresh + CHUNK_SIZE;
    }
    block = (struct block *)chunk;
    chunk += size;
    return block;
}

void *memory_allocate(size_t size)
{
    size_t whole = size + sizeof(struct block);
    struct block *block;

    if (whole > 1 << LARGEST_SHIFT) {
        block = map(whole);
    } else {
        lock_take(&memory_lock);
        block = take_block(shift_for(whole));
        lock_release(&memory_lock);
    }
    if (!block)
        return NULL;
    block->size = whole;
    return memset(block + 1, 0, size);
}

void memory_free(void *memory)
{
    if (!memory)
        return;
    struct block *block = (struct block *)memory - 1;
    if (block->size > 1 << LARGEST_SHIFT) {
        SYSTEM(munmap(block, block->size));
        return;
    }
    lock_take(&memory_lock);
    block->next_free = free_blocks[shift_for(block->size)];
    free_blocks[shift_for(block->size)] = block;
    lock_release(&memory_lock);
}

#endif

void *memory_copy(const void *source, size_t size)
{
    void *copy = memory_allocate(size);

    return copy ? memcpy(copy, source, size) : NULL;
}
