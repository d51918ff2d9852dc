/* A hash table from two integers to a pointer, with linear probing. */
#pragma once
#include "fold.h"

void map_put(Fold *, Map *, uint64_t a, uint64_t b, void *value);
void map_remove(Map *, uint64_t a, uint64_t b);

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd1b54a32d192ed03);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static inline uint64_t hash_text(const char *text, size_t size)
{
    uint64_t hash = size, word = 0;
    if (size >= 8) {
        for (size_t at = 0; at + 8 < size; at += 8) {
            memcpy(&word, text + at, 8);
            hash = mix(hash, word);
        }
        memcpy(&word, text + size - 8, 8);
    } else if (size >= 4) {
        memcpy(&word, text, 4);
        memcpy((char *)&word + 4, text + size - 4, 4);
    } else if (size) {
        word = (uint8_t)text[0] | (uint8_t)text[size / 2] << 8 | (uint8_t)text[size - 1] << 16;
    }
    return mix(hash, word);
}

static inline Entry *map_find(const Map *map, uint64_t a, uint64_t b)
{
    for (size_t at = mix(a, b);; at++) {
        Entry *entry = &map->entries[at & (map->size - 1)];
        if (!entry->value || (entry->a == a && entry->b == b))
            return entry;
    }
}

static inline void *map_get(const Map *map, uint64_t a, uint64_t b)
{
    return map->size ? map_find(map, a, b)->value : NULL;
}
