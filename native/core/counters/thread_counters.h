/* The counters that one thread's events carry, less what the tracer's own work adds to them.
 *
 * Only the counted thread may update, pause or resume them, and never in a forked child, which has no perf pages.
 * `now_ns` is the recording's clock, just read. It never goes back.
 */
#pragma once
#include "base/unread.h"
#include "counters/reader.h"

#define WATCHED_WORDS 3

typedef const volatile uint64_t __attribute__((may_alias)) watched_word;

struct counter_slot {
    uint64_t base, clock_mask; /* See counters_value. */
    uint64_t left_out;         /* What the counter has gained during pauses. */
    uint64_t total;            /* The sum of its members, as of the reader's last read. */
    const char *source;
    enum problem problem;
    uint16_t members;
    bool user_only;
};

struct thread_counters {
    /* Until this time, and while the watched words stand still, only the clocks move. */
    uint64_t steady_until_ns;
    uint64_t updated_ns;
    struct {
        watched_word *word;
        uint64_t seen;
    } watched[WATCHED_WORDS];
    bool is_paused, was_resumed, has_news;
    uint32_t slot_count;
    struct reader reader;
    struct counter_slot slots[];
};

struct counter_status {
    const char *source; /* "perf_event", "switch records", "getrusage" or "STATUS: cause; remedy". Never freed. */
    bool is_read, user_only;
};

/* Check bytes that are not trusted, and that may be unaligned. */
bool counters_check_recipe(const void *recipe, size_t size, uint32_t *slots);

/* Count the calling thread, from 0 and paused. A counter that cannot be had reads COUNTER_UNREAD.
 * Returns NULL if there is no memory, or if the recipe does not pass the check. Keeps no pointer into it. */
struct thread_counters *counters_open(const void *recipe, size_t size, bool may_map);

/* Any thread may call this, after the counted one has ended too, and so may a forked child. Accepts NULL. */
void counters_close(struct thread_counters *counters);

/* What passes between these two is left out, and updates give the values at the pause. They do not nest. */
void counters_pause(struct thread_counters *counters, uint64_t now_ns);
void counters_resume(struct thread_counters *counters, uint64_t now_ns);

/* A slot that has become unread stays so. */
struct counter_status counters_status(const struct thread_counters *counters, uint32_t slot);

/* Whether nothing is read, for a cause that may pass. */
bool counters_should_reopen(const struct thread_counters *counters);

void counters_read_anew(struct thread_counters *counters, uint64_t now_ns);

static always_inline void counters_update(struct thread_counters *counters, uint64_t now_ns)
{
    uint64_t moved = now_ns >= counters->steady_until_ns;

    for (int i = 0; !moved && i < WATCHED_WORDS; i++)
        moved = *counters->watched[i].word ^ counters->watched[i].seen;
    if (unlikely(moved))
        counters_read_anew(counters, now_ns);
    counters->updated_ns = now_ns;
}

/* A counter as of the last update. */
static always_inline uint64_t counters_value(const struct thread_counters *counters, uint32_t slot)
{
    return counters->slots[slot].base + (counters->updated_ns & counters->slots[slot].clock_mask);
}

/* True once after some slot has become unread, at the opening too. */
static inline bool counters_take_news(struct thread_counters *counters)
{
    bool has_news = counters->has_news;

    counters->has_news = false;
    return has_news;
}

/* For opening.c. */
void counters_give_up(struct thread_counters *counters, uint32_t slot, enum problem problem);
