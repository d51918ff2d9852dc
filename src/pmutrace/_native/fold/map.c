/* A hash table from two integers to a pointer, with linear probing. */
#include "fold.h"

static inline uint64_t mix(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ 0x9e3779b97f4a7c15) * (b ^ 0xd1b54a32d192ed03);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_text(const char *text, size_t size)
{
    uint64_t hash = size, word;
    for (; size >= 8; text += 8, size -= 8) {
        memcpy(&word, text, 8);
        hash = mix(hash, word);
    }
    for (word = 0; size; size--)
        word = word << 8 | (uint8_t)*text++;
    return mix(hash, word);
}

static inline Entry *find(const Map *map, uint64_t a, uint64_t b)
{
    for (size_t at = mix(a, b);; at++) {
        Entry *entry = &map->entries[at & (map->size - 1)];
        if (!entry->value || (entry->a == a && entry->b == b))
            return entry;
    }
}

void *map_get(const Map *map, uint64_t a, uint64_t b)
{
    return map->size ? find(map, a, b)->value : NULL;
}

static void grow(Fold *fold, Map *map)
{
    Map larger = {.size = map->size ? 2 * map->size : 16, .used = map->used};
    larger.entries = allocate(fold, larger.size * sizeof(Entry));
    for (size_t at = 0; at < map->size; at++)
        if (map->entries[at].value)
            *find(&larger, map->entries[at].a, map->entries[at].b) = map->entries[at];
    release(fold, map->entries);
    *map = larger;
}

void map_put(Fold *fold, Map *map, uint64_t a, uint64_t b, void *value)
{
    if (2 * map->used >= map->size)
        grow(fold, map);
    Entry *entry = find(map, a, b);
    map->used += !entry->value;
    *entry = (Entry){a, b, value};
}

void map_remove(Map *map, uint64_t a, uint64_t b)
{
    Entry *hole = map->size ? find(map, a, b) : NULL;
    if (!hole || !hole->value)
        return;
    size_t mask = map->size - 1, empty = hole - map->entries;
    /* Entries that had probed past the hole move back into it. */
    for (size_t at = (empty + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        size_t home = mix(map->entries[at].a, map->entries[at].b);
        if (((at - home) & mask) >= ((at - empty) & mask)) {
            map->entries[empty] = map->entries[at];
            empty = at;
        }
    }
    map->entries[empty].value = NULL;
    map->used--;
}
