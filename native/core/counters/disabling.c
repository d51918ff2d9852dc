/* Notice that the program has disabled the thread's counters, with prctl(PR_TASK_PERF_EVENTS_DISABLE).
 *
 * That call stops every event that the thread has opened, and leaves no mark in the page of a software event.
 * So counters are compared with something else that should keep pace with them: the wall clock, or getrusage.
 * They also fall behind for harmless reasons, such as a sleep or a prefaulted mapping. Then a second test decides.
 *
 * If the program has enabled them again by then, the second test finds nothing. But PR_TASK_PERF_EVENTS_ENABLE
 * also starts the sentinel, an event that we leave disabled, and the sentinel's page does show that.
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

static bool take_enabling(struct reader *reader)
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
    bool was_enabled = take_enabling(reader);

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

/* A new pinned event makes the kernel put the thread's enabled events on the CPU again, which moves their `lock`.
 * Unlike a page fault made for the purpose, that adds nothing to any count. It is no promise of the kernel's, though.
 * So if the lock stays, the thread leaves its CPU once, after which the lock of an enabled event has to move. */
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

/* For groups with no descriptor, whose time cannot be read. */
void disabling_check_usage(struct reader *reader, uint64_t now_ns)
{
    perf_page *ring = NULL;
    /* If another group's time was checked until now, there is nothing to compare with. */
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
        if (take_enabling(reader))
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
    if (take_enabling(reader))
        reader->was_disabled = !kept_pace || !can_compare_all;
    else
        reader->was_disabled = missed_switch || ((!kept_pace || reader->was_disabled) && ring_stands_still(ring));
    if (reader->was_disabled)
        mark_disabled(reader);
}
