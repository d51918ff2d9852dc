/* Tell a forked child from the process that opened a counter.
 *
 * In the child, the inherited descriptors still count the parent. The perf pages are not inherited, so reading one
 * would crash.
 */
#pragma once
#include "base/system.h"

struct process_mark {
    const uint64_t *word; /* Fork sets this word to 0 in the child. */
    uint64_t born;        /* The word's value in the marked process. No descendant has the same value. */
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
