/* Keep all of a fold's allocations in one list. */
#include "memory.h"

#define MAX_BYTES ((size_t)2 << 30)

void *allocate(Fold *fold, size_t size)
{
    Block *block = size <= MAX_BYTES - fold->bytes ? calloc(1, sizeof(Block) + size) : NULL;
    if (!block)
        longjmp(fold->escape, 1);
    *block = (Block){.next = fold->blocks.next, .previous = &fold->blocks, .size = size};
    if (block->next)
        block->next->previous = block;
    fold->blocks.next = block;
    fold->bytes += size;
    return block + 1;
}

void *doubled(Fold *fold, void *items, size_t *size, size_t item_size)
{
    size_t larger = *size ? 2 * *size : 4;
    void *copy = allocate(fold, larger * item_size);
    if (items)
        memcpy(copy, items, *size * item_size);
    release(fold, items);
    *size = larger;
    return copy;
}

void release(Fold *fold, void *memory)
{
    if (!memory)
        return;
    Block *block = (Block *)memory - 1;
    block->previous->next = block->next;
    if (block->next)
        block->next->previous = block->previous;
    fold->bytes -= block->size;
    free(block);
}

void release_all(Fold *fold)
{
    while (fold->blocks.next)
        release(fold, fold->blocks.next + 1);
}
