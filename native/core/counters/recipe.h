/* The format of a recipe: the bytes that tell a thread which counters to open.
 *
 * counting/contexts.py compiles recipes. A recipe is a header followed by entries, in the machine's byte order. The
 * entries of one group are next to each other.
 */
#pragma once
#include "counters/reader.h"

#define RECIPE_ATTR_SIZE 192 /* This is larger than any perf_event_attr so far. */
#define RECIPE_MOST_ENTRIES 4096

/* For Python's struct module. */
#define RECIPE_HEADER_FORMAT "=II"
#define RECIPE_ENTRY_FORMAT "=IIII192s"

enum recipe_flag {
    RECIPE_MAY_NARROW = 1,      /* If kernel mode is denied, count user mode. */
    RECIPE_MAY_LEAVE_GROUP = 2, /* If it does not fit its group, count it alone. */
    RECIPE_ALWAYS_ZERO = 4,     /* It would open, but would always count 0. */
};

struct recipe_header {
    uint32_t slots, entries;
};

struct recipe_entry {
    uint32_t slot; /* Entries with the same slot are summed, as on a CPU with two kinds of core. */
    uint32_t group, way, flags;
    union {
        struct perf_event_attr attr;
        char attr_bytes[RECIPE_ATTR_SIZE];
    };
};

_Static_assert(sizeof(struct recipe_entry) == 16 + 192, "RECIPE_ENTRY_FORMAT must match");

/* These return copies, because a recipe may be unaligned. */
struct recipe_header recipe_header(const void *recipe);
void recipe_entry(const void *recipe, uint32_t index, struct recipe_entry *entry);
