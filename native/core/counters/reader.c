/* Read counters through system calls. The reads that need no system call are in reader.h. */
#include "counters/reader.h"

#include <stdlib.h>
#include <time.h>

#define READ_ATTEMPTS 100
#define SLOWEST_ANCHOR_NS 20000
#define SAME_OFFSET_NS 2000
/* The delay between the caller's clock read and the kernel's varies by less than this, unless the thread is
 * interrupted. */
#define PACE_SLACK_NS 10000

bool reader_init(struct reader *reader, uint64_t trust_ns)
{
    reader->thread = pthread_self();
    reader->trust_ns = trust_ns;
    return process_mark(&reader->process);
}

void reader_release(struct reader *reader)
{
    bool is_forked = process_is_forked(&reader->process);

    while (reader->groups) {
        struct group *group = reader->groups;

        reader->groups = group->next;
        group_free(group, is_forked);
    }
    if (!is_forked)
        event_unmap(reader->sentinel, 0);
    reader->sentinel = NULL;
}

void reader_add(struct reader *reader, struct group *group)
{
    struct group **end = &reader->groups;

    while (*end)
        end = &(*end)->next;
    *end = group;
    if (!reader->sentinel && group->members->way != WAY_USAGE)
        disabling_watch(reader);
}

struct group *reader_add_switches(struct reader *reader, uint32_t slot, bool may_map)
{
    struct perf_event_attr attr = event_dummy();
    struct group *group = group_new(1);

    if (!group)
        return NULL;
    attr.context_switch = attr.pinned = 1;
    event_quiet_ring(&attr);
    perf_page *page = may_map ? event_open_mapped(&attr, 1) : NULL;
    group->members[group->size++] = (struct member){
        .page = page,
        .way = page ? WAY_RING : WAY_USAGE,
        .ring_shift = SWITCH_SHIFT,
        .slot = slot,
        .usage = USAGE_SWITCHES,
        .descriptor = NO_DESCRIPTOR,
    };
    group->is_mapped = page != NULL;
    reader_add(reader, group);
    return group;
}

void reader_retry(struct reader *reader)
{
    for_each_group (reader, group) {
        group->problem = PROBLEM_NONE;
        group->anchor_end_ns = group->called_ns = group->owned_ns = 0;
    }
    reader->checked_ns = 0;
}

uint64_t reader_clock(void)
{
    struct timespec now;

    return SYSTEM(clock_gettime(CLOCK_MONOTONIC, &now)) < 0 ? 0 : now.tv_sec * 1000000000ull + now.tv_nsec;
}

bool thread_usage(struct rusage *usage)
{
    return SYSTEM(getrusage(RUSAGE_THREAD, usage)) == 0;
}

static always_inline enum problem call_read(struct reader *reader, struct group *group)
{
    long expected = sizeof *group->anchor + group->size * sizeof(uint64_t), got;
    int attempts = READ_ATTEMPTS;

    reader->system_reads++;
    /* read() gives ECHILD while a child's inherited copy of the group is being built or torn down. */
    while (unlikely((got = SYSCALL(read, group->members->descriptor.fd, group->anchor, expected)) == -ECHILD)
           && --attempts)
        SYSCALL(nanosleep, &(struct timespec){.tv_nsec = 50000}, NULL);
    if (likely(got == expected && group->anchor->size == group->size))
        return PROBLEM_NONE;
    if (got == -EBADF)
        return PROBLEM_CLOSED;
    return got == 0 ? PROBLEM_LOST_PMU : PROBLEM_UNREADABLE;
}

/* Update the offset between this process's clock and the caller's. `seen` is that offset, plus the time since the
 * caller read its clock. Returns false if that time may have been long. A very different offset, as after setns, is
 * accepted when it is seen twice in a row. */
static bool learn_offset(struct reader *reader, int64_t seen)
{
    int64_t excess = seen - reader->clock_offset;

    if (excess <= -SLOWEST_ANCHOR_NS || excess >= SLOWEST_ANCHOR_NS) {
        bool is_repeated = llabs(seen - reader->proposed_offset) < SAME_OFFSET_NS;

        reader->proposed_offset = seen;
        if (!is_repeated)
            return false;
        reader->clock_offset = seen;
    }
    reader->proposed_offset = reader->clock_offset = SMALLER(reader->clock_offset, seen);
    return true;
}

static never_inline enum problem read_and_anchor(struct reader *reader, struct group *group, uint64_t now_ns)
{
    uint32_t lock = group->members->page->lock;
    uint64_t before = reader_clock();
    group->anchor_end_ns = 0;
    enum problem problem = call_read(reader, group);
    uint64_t after = reader_clock();

    /* The kernel took its values at some moment between the two clock reads. If those are far apart, that moment is too
     * uncertain for an anchor. */
    bool is_close = before && after - before < SLOWEST_ANCHOR_NS && learn_offset(reader, before - now_ns);
    group->anchor_lock = lock;
    group->anchor_ns = is_close ? before + (after - before) / 2 - reader->clock_offset : now_ns;
    if (group->members->way == WAY_DIRECT)
        group->anchor_end_ns = UINT64_MAX; /* Its anchor never expires, because its page shows when it is disabled. */
    else if (is_close)
        group->anchor_end_ns = now_ns + CHECK_INTERVAL_NS;
    return problem;
}

static never_inline void read_without_descriptor(struct group *group, bool is_own_thread)
{
    struct member *member = group->members;
    struct rusage usage;

    if (member->way == WAY_RING)
        member->value = ring_count(member);
    else if (member->way == WAY_USAGE && is_own_thread && thread_usage(&usage))
        member->value = usage_switches(&usage);
    else
        group->problem = member->way == WAY_DIRECT && is_own_thread ? PROBLEM_NO_REGISTER : PROBLEM_UNREADABLE;
}

static always_inline enum problem fetch(struct reader *reader, struct group *group, uint64_t now_ns)
{
    return group->is_mapped ? read_and_anchor(reader, group, now_ns) : call_read(reader, group);
}

/* The thread is running, so its group's enabled time must grow from one read() to the next, unless the group is
 * disabled. */
static never_inline bool time_stands_still(struct reader *reader, struct group *group, uint64_t now_ns)
{
    uint64_t enabled = group->anchor->enabled;

    group->problem = fetch(reader, group, now_ns);
    return !group->problem && group->anchor->enabled == enabled;
}

static always_inline void read_own_group(struct reader *reader, struct group *group, uint64_t now_ns)
{
    uint64_t enabled_before = group->anchor->enabled;

    if (unlikely(group->problem = fetch(reader, group, now_ns)))
        return;
    int64_t gained = group->anchor->enabled - enabled_before, passed = now_ns - group->called_ns;
    bool kept_pace = gained && (!group->was_read || llabs(passed - gained) < PACE_SLACK_NS);
    group->was_read = true;
    group->called_ns = reader->checked_ns = now_ns;
    if (unlikely(!kept_pace || disabling_suspected(reader)))
        disabling_check_time(reader, kept_pace, !kept_pace && time_stands_still(reader, group, now_ns));
}

void group_read_by_call(struct reader *reader, struct group *group, uint64_t now_ns, bool is_own_thread)
{
    if (unlikely(!group_has_descriptor(group))) {
        read_without_descriptor(group, is_own_thread);
        return;
    }
    if (now_ns - group->owned_ns >= reader->trust_ns) {
        if (!member_owns_descriptor(group->members)) {
            group->problem = PROBLEM_CLOSED;
            return;
        }
        group->owned_ns = now_ns;
    }
    if (likely(is_own_thread)) {
        read_own_group(reader, group, now_ns);
    } else {
        group->anchor_end_ns = 0;
        group->problem = call_read(reader, group);
    }
    if (unlikely(group->problem))
        return;
    group->enabled = group->anchor->enabled;
    group->running = group->anchor->running;
    for (uint32_t i = 0; i < group->size; i++) {
        struct member *member = &group->members[i];
        uint64_t value = member->way == WAY_RING && group->is_mapped ? ring_count(member) : group->anchor->values[i];

        if (member->way != WAY_CLOCK || value > member->value)
            member->value = value;
    }
}
