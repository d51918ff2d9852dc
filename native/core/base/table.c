/* A hash table with open addressing, which is never more than half full. */
#include "base/table.h"

#include "base/memory.h"

static struct table_entry *find(const struct table *table, uint64_t hash)
{
    size_t mask = table->size - 1, at = (hash ^ hash >> 32) & mask;

    while (table->entries[at].value && table->entries[at].hash != hash)
        at = (at + 1) & mask;
    return &table->entries[at];
}

uintptr_t table_get(const struct table *table, uint64_t hash)
{
    return table->size ? find(table, hash)->value : 0;
}

bool table_make_room(struct table *table)
{
    if (2 * (table->used + 1) <= table->size)
        return true;
    struct table larger = {.size = LARGER(16, 2 * table->size)};
    if (!(larger.entries = memory_allocate(larger.size * sizeof *larger.entries)))
        return false;
    for (size_t i = 0; i < table->size; i++)
        if (table->entries[i].value)
            table_put(&larger, table->entries[i].hash, table->entries[i].value);
    memory_free(table->entries);
    *table = larger;
    return true;
}

void table_put(struct table *table, uint64_t hash, uintptr_t value)
{
    *find(table, hash) = (struct table_entry){hash, value};
    table->used++;
}

void table_free(struct table *table)
{
    memory_free(table->entries);
    *table = (struct table){0};
}
