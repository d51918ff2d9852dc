/* The name of each instrumented function, and whether it is recorded. The recorder decides both. */
#pragma once
#include "thread.h"

/* session/function_names.py sends this layout, except that it sends `name` as an offset into the text. */
struct function {
    uintptr_t address; /* 0 once its library has been unloaded. */
    const char *name;
    uint32_t size;        /* The size of the name with its NUL, or 0 if the function is not recorded. */
    uint32_t full_size;   /* The same for the full name, which follows the name. It is 0 unless `name` is shortened. */
    uint64_t full_period; /* The period in which an event last had the full name. */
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

/* Ask the recorder for a function. If that fails, the function is named by its address. Returns NULL if there is no
 * memory. Call this and functions_forget_unmapped inside the guard. */
const struct function *function_learn(uintptr_t address, bool records_unnamed);
void functions_forget_unmapped(void);

void functions_after_fork(void);
