/* What each instrumented function is called, and whether it is recorded. The recorder works both out. */
#pragma once
#include "thread.h"

/* As session/function_names.py sends it, but for `name`, which comes as a place in the text. */
struct function {
    uintptr_t address; /* 0 once its library has been unloaded. */
    const char *name;
    uint64_t size; /* Of the name with its NUL; 0 if the function is not recorded. */
};

/* A hash table by address. Threads read it without a lock, so no table and no function in one is ever freed. */
extern struct function_table {
    size_t mask, used;
    const struct function *slots[];
} *function_table;

static always_inline size_t function_slot(uintptr_t address)
{
    return address * 0x9e3779b97f4a7c15 >> 32;
}

/* Without the table's lock, this can miss a function while another thread unloads a library. Call function_learn
 * then. */
static always_inline const struct function *function_find(uintptr_t address)
{
    const struct function_table *table = load_acquire(function_table);
    const struct function *found = NULL;

    for (size_t at = function_slot(address); table && (found = load_acquire(table->slots[at & table->mask])); at++)
        if (likely(load_relaxed(found->address) == address))
            break;
    return found;
}

/* Ask the recorder. If that fails, the function is named by its address. NULL without memory. These are called inside
 * the guard. */
const struct function *function_learn(uintptr_t address, bool records_unnamed);
void functions_forget_unmapped(void);

void functions_after_fork(void);
