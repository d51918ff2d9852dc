/* Keep one page for the whole process, which a forked child finds zeroed. */
#include "counters/process.h"

#include <pthread.h>
#include <sys/mman.h>

static uint64_t *wiped;
static uint64_t generation;

static void wipe(void)
{
    if (wiped)
        *wiped = 0;
}

static uint64_t *wiped_word(void)
{
    uint64_t *word = load_acquire(wiped);

    if (word)
        return word;
    long page = SYSTEM(mmap(NULL, page_size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    if (is_error(page))
        return NULL;
    /* MADV_WIPEONFORK is better than a fork handler, because it also works for a bare clone(). */
    bool is_wiped = SYSTEM(madvise((void *)page, page_size(), MADV_WIPEONFORK)) == 0
        || !pthread_atfork(NULL, NULL, wipe);
    if (is_wiped
        && __atomic_compare_exchange_n(&wiped, &word, (uint64_t *)page, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
        return (uint64_t *)page;
    SYSTEM(munmap((void *)page, page_size()));
    return word;
}

void *process_wiped_memory(void)
{
    char *page = (char *)wiped_word();

    return page ? page + page_size() / 2 : NULL;
}

bool process_mark(struct process_mark *mark)
{
    uint64_t *word = wiped_word(), born = 0;

    if (!word)
        return false;
    uint64_t fresh = fetch_add(generation, 1) + 1;
    if (__atomic_compare_exchange_n(word, &born, fresh, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        born = fresh;
    *mark = (struct process_mark){word, born};
    return true;
}
