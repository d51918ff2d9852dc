/* Turn a reader's members into the values that events carry. */
#include "counters/thread_counters.h"

#include "base/memory.h"

void counters_close(struct thread_counters *counters)
{
    if (!counters)
        return;
    reader_release(&counters->reader);
    memory_free(counters);
}

void counters_mark_unread(struct thread_counters *counters, uint32_t index, enum problem problem)
{
    struct counter_slot *slot = &counters->slots[index];

    if (slot->problem)
        return;
    slot->problem = problem;
    slot->base = COUNTER_UNREAD;
    slot->clock_mask = 0;
    counters->has_news = true;
}

struct counter_status counters_status(const struct thread_counters *counters, uint32_t index)
{
    const struct counter_slot *slot = &counters->slots[index];

    if (slot->problem)
        return (struct counter_status){.source = problem_text(slot->problem)};
    return (struct counter_status){slot->source, true, slot->user_only};
}

bool counters_should_reopen(const struct thread_counters *counters)
{
    bool is_temporary = false;

    for (uint32_t i = 0; i < counters->slot_count; i++) {
        if (!counters->slots[i].problem)
            return false;
        is_temporary |= problem_is_temporary(counters->slots[i].problem);
    }
    return is_temporary;
}

/* Freeze each clock slot at its current value. Also tell the reader that value, because the reader must never report a
 * smaller one afterwards. */
static void stop_clocks(struct thread_counters *counters)
{
    counters->steady_until_ns = 0;
    for_each_group (&counters->reader, group) {
        for_each_member (group, member) {
            struct counter_slot *slot = &counters->slots[member->slot];

            if (slot->clock_mask) {
                slot->base += counters->updated_ns;
                slot->clock_mask = 0;
                member->value = slot->base + slot->left_out;
            }
        }
    }
}

static void read_totals(struct thread_counters *counters, uint64_t now_ns)
{
    struct reader *reader = &counters->reader;
    bool is_forked = process_is_forked(&reader->process);

    if (!is_forked)
        reader_read(reader, now_ns, pthread_equal(reader->thread, pthread_self()));
    for (uint32_t i = 0; i < counters->slot_count; i++)
        counters->slots[i].total = 0;
    for_each_group (reader, group) {
        if (is_forked)
            group->problem = PROBLEM_FORKED;
        for_each_member (group, member) {
            counters->slots[member->slot].total += member->value;
            if (group->problem)
                counters_mark_unread(counters, member->slot, group->problem);
        }
    }
}

static bool watch(struct thread_counters *counters, int *count, const volatile void *word)
{
    if (*count == WATCHED_WORDS)
        return false;
    counters->watched[*count].word = word;
    counters->watched[(*count)++].seen = *(watched_word *)word;
    return true;
}

/* Choose words in the perf pages to watch, such that one of them changes whenever a counter other than a clock does.
 * Returns false if some counter cannot be watched in this way. */
static bool watch_words(struct thread_counters *counters)
{
    static const uint64_t still;
    perf_page *switching = NULL;
    int count = 0;

    if (process_is_forked(&counters->reader.process) || !pthread_equal(counters->reader.thread, pthread_self()))
        return false;
    for_each_group (&counters->reader, group) {
        if (group->problem)
            continue;
        if (!group->is_mapped || group->members->way == WAY_DIRECT)
            return false;
        for_each_member (group, member) {
            if (member->way != WAY_RING || member->usage == USAGE_SWITCHES)
                switching = group->members->page;
            else if (!watch(counters, &count, &member->page->data_head))
                return false;
        }
    }
    /* The `lock` of every page changes at a context switch, so it is enough to watch one. */
    if (switching && !watch(counters, &count, &switching->lock))
        return false;
    while (watch(counters, &count, &still))
        continue;
    return true;
}

/* Call this right after a read. Returns the time until which the clocks can be computed by just adding the time that
 * passes, or 0 if they cannot. */
static uint64_t steady_until(const struct thread_counters *counters, uint64_t now_ns)
{
    uint64_t until_ns = counters->reader.checked_ns + CHECK_INTERVAL_NS;

    for_each_group (&counters->reader, group) {
        if (group->problem || !group->needs_anchor)
            continue;
        if (!group->anchor_end_ns || now_ns < group->anchor_ns)
            return 0;
        for (uint32_t i = 0; i < group->size; i++) {
            const struct member *member = &group->members[i];

            if (member->way == WAY_CLOCK
                && (member->value != group->anchor->values[i] + (now_ns - group->anchor_ns)
                    || counters->slots[member->slot].members > 1))
                return 0;
        }
        until_ns = SMALLER(until_ns, group->anchor_end_ns);
    }
    return until_ns;
}

static void start_clocks(struct thread_counters *counters, uint64_t now_ns)
{
    for_each_group (&counters->reader, group) {
        for_each_member (group, member) {
            struct counter_slot *slot = &counters->slots[member->slot];

            if (member->way == WAY_CLOCK && !slot->problem) {
                slot->base -= now_ns;
                slot->clock_mask = UINT64_MAX;
            }
        }
    }
}

static void read_slots(struct thread_counters *counters, uint64_t now_ns, bool is_resuming)
{
    stop_clocks(counters);
    bool is_watched = watch_words(counters);
    read_totals(counters, now_ns);
    for (struct counter_slot *slot = counters->slots; slot < counters->slots + counters->slot_count; slot++) {
        if (slot->problem)
            continue;
        if (is_resuming)
            slot->left_out = slot->total - slot->base;
        slot->base = slot->total - slot->left_out;
    }
    counters->updated_ns = now_ns;
    if (is_watched && (counters->steady_until_ns = steady_until(counters, now_ns)))
        start_clocks(counters, now_ns);
}

void counters_read_again(struct thread_counters *counters, uint64_t now_ns)
{
    if (!counters->is_paused)
        read_slots(counters, now_ns, false);
}

void counters_pause(struct thread_counters *counters, uint64_t now_ns)
{
    counters_update(counters, now_ns);
    stop_clocks(counters);
    counters->is_paused = true;
}

void counters_resume(struct thread_counters *counters, uint64_t now_ns)
{
    /* The first read may take page faults of its own, above all after fork. An extra read puts them inside the
     * pause. */
    if (!counters->was_resumed)
        read_slots(counters, now_ns, true);
    counters->was_resumed = true;
    read_slots(counters, now_ns, counters->is_paused);
    counters->is_paused = false;
}
