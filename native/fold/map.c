/* Add to a hash table and take from it. */
#include "map.h"
#include "memory.h"

static void grow(Fold *fold, Map *map)
{
    Map larger = {.size = map->size ? 2 * map->size : 16, .used = map->used};
    larger.entries = allocate(fold, larger.size * sizeof(Entry));
    for (size_t at = 0; at < map->size; at++)
        if (map->entries[at].value)
            *map_find(&larger, map->entries[at].a, map->entries[at].b) = map->entries[at];
    release(fold, map->entries);
    *map = larger;
}

void map_put(Fold *fold, Map *map, uint64_t a, uint64_t b, void *value)
{
    /* A collision costs a mispredicted branch, so a small table is kept sparse. */
    if ((map->size < 4096 ? 16 : 2) * map->used >= map->size)
        grow(fold, map);
    Entry *entry = map_find(map, a, b);
    map->used += !entry->value;
    *entry = (Entry){a, b, value};
}

void map_remove(Map *map, uint64_t a, uint64_t b)
{
    Entry *hole = map->size ? map_find(map, a, b) : NULL;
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
