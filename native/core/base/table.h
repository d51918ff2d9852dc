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

/* 0 if the table has no such hash. */
uintptr_t table_get(const struct table *table, uint64_t hash);

/* After this has returned true, one table_put cannot fail. */
bool table_make_room(struct table *table);
void table_put(struct table *table, uint64_t hash, uintptr_t value);
void table_free(struct table *table);
