/* Tell a forked child from the process that opened a counter.
 *
 * After fork the descriptors still count the parent, and the pages are gone: touching one is a segfault.
 */
#pragma once
#include "base/system.h"

struct process_mark {
    const uint64_t *word; /* Fork wipes it. */
    uint64_t born;        /* What it holds in the marked process, and in no descendant. */
};

/* Memory that a forked child finds zeroed, for tracer.c. It is the second half of the page that holds the mark, so a
 * child takes one page fault for both. Returns NULL if there is no memory. */
void *process_wiped_memory(void);

/* Returns false if there is no memory. */
bool process_mark(struct process_mark *mark);

static inline bool process_is_forked(const struct process_mark *mark)
{
    return load_relaxed(*mark->word) != mark->born;
}
