/* A hash table from two numbers to a small structure. It only grows, until it is cleared. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t a, b, is_used;
    uint64_t value[];
} PairEntry;

typedef struct {
    size_t value_size; /* a multiple of 8 */
    size_t used, capacity;
    char *entries;
} PairTable;

static inline PairEntry *pair_entry(const PairTable *self, size_t index)
{
    return (PairEntry *)(self->entries + index * (sizeof(PairEntry) + self->value_size));
}

/* The value at a place below `capacity`: zeros if the place is free. */
static inline void *pair_value(const PairTable *self, size_t index)
{
    return pair_entry(self, index) + 1;
}

static inline PairEntry *pair_place(const PairTable *self, uint64_t a, uint64_t b)
{
    uint64_t hash = (a * 0x9E3779B97F4A7C15u ^ b) * 0xD6E8FEB86659FD93u;
    for (size_t index = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u >> 32;; index++) {
        PairEntry *entry = pair_entry(self, index & (self->capacity - 1));
        if (!entry->is_used || (entry->a == a && entry->b == b))
            return entry;
    }
}

static inline void *pair_find(const PairTable *self, uint64_t a, uint64_t b)
{
    PairEntry *entry = self->used ? pair_place(self, a, b) : NULL;
    return entry && entry->is_used ? entry->value : NULL;
}

/* A key's value, which starts as zeros, or NULL without memory. It lasts until the next key is added. */
static inline void *pair_add(PairTable *self, uint64_t a, uint64_t b)
{
    void *value = pair_find(self, a, b);
    if (value)
        return value;
    if (self->used * 2 >= self->capacity) {
        size_t size = sizeof(PairEntry) + self->value_size;
        PairTable larger = {self->value_size, self->used, self->capacity ? self->capacity * 2 : 64, NULL};
        if (!(larger.entries = calloc(larger.capacity, size)))
            return NULL;
        for (size_t i = 0; i < self->capacity; i++) {
            const PairEntry *old = pair_entry(self, i);
            if (old->is_used)
                memcpy(pair_place(&larger, old->a, old->b), old, size);
        }
        free(self->entries);
        *self = larger;
    }
    PairEntry *entry = pair_place(self, a, b);
    entry->a = a, entry->b = b, entry->is_used = true;
    self->used++;
    return entry->value;
}

static inline void pair_clear(PairTable *self)
{
    free(self->entries);
    *self = (PairTable){.value_size = self->value_size};
}
