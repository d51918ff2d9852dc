/* The counter values that one thread's events carry, without what the tracer's own work adds to them.
 *
 * Only the counted thread may update, pause or resume its counters. A forked child must not, because it has no perf
 * pages. `now_ns` is a fresh reading of the recording's clock, and never decreases.
 */
#pragma once
#include "base/unread.h"
#include "counters/reader.h"

#define WATCHED_WORDS 3

typedef const volatile uint64_t __attribute__((may_alias)) watched_word;

struct counter_slot {
    uint64_t base, clock_mask; /* See counters_value. */
    uint64_t left_out;         /* What the counter has gained during pauses. */
    uint64_t taken;            /* The part of that which counters_take_left_out has returned. */
    uint64_t total;            /* The sum of its members, as of the reader's last read. */
    const char *source;
    enum problem problem;
    uint16_t members;
    bool user_only;
};

struct thread_counters {
    /* Until this time, only the clocks change, as long as no watched word does. */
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
    /* One of "perf_event", "switch records", "getrusage" and "STATUS: cause; remedy". It is never freed. */
    const char *source;
    bool is_read, user_only;
};

/* Check a recipe that may be damaged or unaligned, and get its number of slots. */
bool counters_check_recipe(const void *recipe, size_t size, uint32_t *slots);

/* Open counters for the calling thread. They begin at 0, and paused. A counter that cannot be opened reads
 * COUNTER_UNREAD. Returns NULL if there is no memory or the recipe is invalid. The recipe may be freed afterwards. */
struct thread_counters *counters_open(const void *recipe, size_t size, bool may_map);

/* Any thread may call this, also after the counted thread has ended, and also in a forked child. It accepts NULL. */
void counters_close(struct thread_counters *counters);

/* What is counted between these two calls is left out, and updates give the values from before the pause. These pauses
 * do not nest. */
void counters_pause(struct thread_counters *counters, uint64_t now_ns);
void counters_resume(struct thread_counters *counters, uint64_t now_ns);

/* Once a slot is unread, it stays unread. */
struct counter_status counters_status(const struct thread_counters *counters, uint32_t slot);

/* Whether all slots are unread, and at least one of them for a temporary reason. */
bool counters_should_reopen(const struct thread_counters *counters);

void counters_read_again(struct thread_counters *counters, uint64_t now_ns);

static always_inline void counters_update(struct thread_counters *counters, uint64_t now_ns)
{
    uint64_t moved = now_ns >= counters->steady_until_ns;

    for (int i = 0; !moved && i < WATCHED_WORDS; i++)
        moved = *counters->watched[i].word ^ counters->watched[i].seen;
    if (unlikely(moved))
        counters_read_again(counters, now_ns);
    counters->updated_ns = now_ns;
}

/* The value of a counter at the last update. For a running clock, `clock_mask` is all ones, so the time is added. */
static always_inline uint64_t counters_value(const struct thread_counters *counters, uint32_t slot)
{
    return counters->slots[slot].base + (counters->updated_ns & counters->slots[slot].clock_mask);
}

/* Returns true once after a slot has become unread. That includes slots that could not be opened. */
static inline bool counters_take_news(struct thread_counters *counters)
{
    bool has_news = counters->has_news;

    counters->has_news = false;
    return has_news;
}

/* What the counter has gained during pauses since the last call. */
static inline uint64_t counters_take_left_out(struct thread_counters *counters, uint32_t index)
{
    struct counter_slot *slot = &counters->slots[index];
    uint64_t more = slot->left_out - slot->taken;

    slot->taken = slot->left_out;
    return more;
}

/* Only the files of this folder use this. */
void counters_mark_unread(struct thread_counters *counters, uint32_t slot, enum problem problem);
