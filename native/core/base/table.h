/* A table from hashes to values. Nothing is ever removed from it. */
#pragma once
#include "base/system.h"

struct table {
    struct table_entry {
        uint64_t hash;
        uintptr_t value; /* 0 if the entry is free. */
    } *entries;
    size_t size, used;
};

/* Returns 0 if the hash is not in the table. */
uintptr_t table_get(const struct table *table, uint64_t hash);

/* Make room for one table_put, which then cannot fail. Returns false if there is no memory. */
bool table_make_room(struct table *table);
void table_put(struct table *table, uint64_t hash, uintptr_t value);
void table_free(struct table *table);
