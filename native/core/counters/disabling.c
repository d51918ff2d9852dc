/* Detect that the program has disabled the thread's counters with prctl(PR_TASK_PERF_EVENTS_DISABLE).
 *
 * That call stops every perf event that the thread has opened, and the page of a software event does not show it. So we
 * compare the counters with something that should advance at the same pace: the wall clock, or getrusage. Counters can
 * also fall behind for harmless reasons, such as a sleep or a prefaulted mapping. So when they fall behind, a second
 * test decides whether they are disabled.
 *
 * If the program has enabled them again by then, the second test finds nothing. For that case we keep a "sentinel": a
 * dummy event that we leave disabled. PR_TASK_PERF_EVENTS_ENABLE starts it too, and its page does show that.
 */
#include <time.h>

#include "counters/reader.h"

void disabling_watch(struct reader *reader)
{
    struct perf_event_attr attr = event_dummy();

    attr.disabled = 1;
    event_unmap(reader->sentinel, 0);
    if ((reader->sentinel = event_open_mapped(&attr, 0)))
        reader->sentinel_lock = reader->sentinel->lock;
}

/* Whether the program has enabled the counters since the last check. If it has, this opens a new sentinel. */
static bool take_enable_notice(struct reader *reader)
{
    if (!disabling_suspected(reader))
        return false;
    disabling_watch(reader);
    return true;
}

static void mark_disabled(struct reader *reader)
{
    for_each_group (reader, group)
        if (!group->problem && group->members->way != WAY_USAGE)
            group->problem = PROBLEM_DISABLED;
}

void disabling_check_time(struct reader *reader, bool kept_pace, bool stands_still)
{
    bool was_enabled = take_enable_notice(reader);

    if (stands_still || (was_enabled && !kept_pace))
        mark_disabled(reader);
}

static uint64_t usage_count(const struct rusage *usage, enum usage which)
{
    switch (which) {
    case USAGE_FAULTS:
        return usage->ru_minflt + usage->ru_majflt;
    case USAGE_MINOR_FAULTS:
        return usage->ru_minflt;
    case USAGE_MAJOR_FAULTS:
        return usage->ru_majflt;
    default:
        return usage_switches(usage);
    }
}

/* Test whether a ring's event is disabled.
 *
 * Opening a pinned event makes the kernel schedule the thread's enabled events again, which changes their `lock`.
 * Unlike a page fault that we could cause as a test, this adds nothing to any count. But the kernel does not promise
 * it. So if `lock` stays the same, we sleep once. After a context switch, the `lock` of an enabled event must have
 * changed.
 */
static bool ring_stands_still(perf_page *ring)
{
    struct perf_event_attr attr = event_dummy();
    struct rusage before, after;
    uint32_t lock = ring->lock;

    attr.pinned = 1;
    int fd = event_open(&attr, -1);
    if (fd < 0)
        return false;
    event_close(fd);
    if (ring->lock != lock || !thread_usage(&before))
        return false;
    SYSCALL(nanosleep, &(struct timespec){.tv_nsec = 100000}, NULL);
    return thread_usage(&after) && usage_switches(&after) != usage_switches(&before) && ring->lock == lock;
}

/* Check against getrusage. This is for groups that have no descriptor, so that their enabled time cannot be read. */
void disabling_check_usage(struct reader *reader, uint64_t now_ns)
{
    perf_page *ring = NULL;
    /* If the checks so far have used another group's time, there is no earlier getrusage to compare with. */
    bool kept_pace = reader->has_usage || !reader->checked_ns, can_compare_all = true;
    struct rusage usage;

    reader->checked_ns = now_ns;
    for_each_group (reader, group) {
        if (group->problem || group->members->way == WAY_USAGE)
            continue;
        if (group->members->way == WAY_RING && !group_has_descriptor(group))
            ring = group->members->page;
        can_compare_all &= !group_has_descriptor(group) && group->members->usage != USAGE_NONE;
    }
    uint32_t lock = ring ? ring->lock : 0;
    if (!ring || !thread_usage(&usage)) {
        if (take_enable_notice(reader))
            mark_disabled(reader);
        return;
    }
    for_each_group (reader, group) {
        struct member *member = group->members;

        if (member->way == WAY_RING && member->usage != USAGE_NONE) {
            uint64_t lead = usage_count(&usage, member->usage) - ring_count(member);

            kept_pace &= lead == member->usage_lead || !reader->has_usage;
            member->usage_lead = lead;
        }
    }
    bool has_switched = reader->has_usage && usage_switches(&usage) != reader->switches;
    bool missed_switch = has_switched && ring->lock == reader->ring_lock;
    reader->has_usage = true;
    reader->switches = usage_switches(&usage);
    reader->ring_lock = lock;
    if (take_enable_notice(reader))
        reader->was_disabled = !kept_pace || !can_compare_all;
    else
        reader->was_disabled = missed_switch || ((!kept_pace || reader->was_disabled) && ring_stands_still(ring));
    if (reader->was_disabled)
        mark_disabled(reader);
}
