/* Read one thread's counters: from mapped pages where the kernel allows it, or else with one read() for each group.
 *
 * A group's "anchor" is the result of its last read(), together with the time of that read and the `lock` of the
 * leader's page. While `lock` stays the same, the thread has not left its CPU. Clock events and enabled times can then
 * be computed from the anchor and the time since.
 *
 * Reading allocates nothing and leaves errno unchanged. Only one thread at a time may use a reader. Times whose names
 * end in `_ns` are on the caller's clock, which may differ from this process's clock by a constant.
 */
#pragma once
#include <pthread.h>

#include "base/descriptors.h"
#include "counters/event.h"
#include "counters/pmc.h"
#include "counters/problem.h"
#include "counters/process.h"

/* For how long we trust the pages without a system call. The pages do not show that a counter was disabled. */
#define CHECK_INTERVAL_NS 150000

/* How a counter's value can be found without read(). */
enum way {
    WAY_READ,   /* It cannot, so it needs read(). */
    WAY_RING,   /* Each occurrence writes a record to the counter's own ring, so the ring's position gives the count. */
    WAY_CLOCK,  /* It advances with the wall clock while the thread stays on its CPU. */
    WAY_STILL,  /* It does not change while the thread stays on its CPU. */
    WAY_DIRECT, /* It is a register of the PMU. */
    WAY_USAGE,  /* It is not a perf event, but the count of context switches from getrusage. */
};

/* The field of getrusage that counts the same thing as a ring, and that the ring is checked against. */
enum usage { USAGE_NONE, USAGE_FAULTS, USAGE_MINOR_FAULTS, USAGE_MAJOR_FAULTS, USAGE_SWITCHES };

#define SAMPLE_SHIFT 3 /* A sample with no fields is a bare header, of 8 bytes. */
/* A context switch writes two headers: one when the thread leaves the CPU, and one when it returns. */
#define SWITCH_SHIFT 4

struct member {
    uint64_t value; /* As of the last read. */
    perf_page *page;
    enum way way;
    uint32_t ring_shift; /* A ring's position, shifted right by this, is its count. */
    uint32_t slot;
    enum usage usage;
    uint64_t usage_lead; /* By how much getrusage was ahead of the member, when they were last compared. */
    struct descriptor descriptor;
    uint64_t id;
};

/* What read() returns for PERF_FORMAT_GROUP with the enabled and the running time. */
struct group_values {
    uint64_t size, enabled, running, values[];
};

struct group {
    struct group *next;
    uint32_t size;
    enum problem problem; /* It stays set until reader_retry is called. */
    bool is_mapped;       /* Every member can be read without read(). */
    bool needs_anchor;    /* Its mapped reads are computed from an anchor. */
    bool was_read;
    uint32_t anchor_lock;
    uint64_t anchor_ns, anchor_end_ns; /* The anchor's time, and when it expires. The end is 0 if there is no anchor. */
    struct group_values *anchor;
    uint64_t enabled, running; /* As of the last read. */
    uint64_t called_ns;        /* When read() was last called. */
    uint64_t owned_ns;         /* When the leader's descriptor was last seen to be ours. */
    struct member members[];   /* The leader is first. */
};

struct reader {
    struct group *groups;
    struct process_mark process;
    pthread_t thread;
    uint64_t trust_ns; /* After we have checked that a descriptor is ours, we trust that for this long. */
    uint64_t system_reads;
    int64_t clock_offset, proposed_offset; /* This process's clock minus the caller's. */

    /* See disabling.c. */
    bool was_disabled, has_usage;
    uint64_t checked_ns;
    perf_page *sentinel;
    uint32_t sentinel_lock, ring_lock;
    uint64_t switches;
};

#define for_each_group(reader, group) for (struct group *group = (reader)->groups; group; group = group->next)
#define for_each_member(group, member) \
    for (struct member *member = (group)->members; member < (group)->members + (group)->size; member++)

/* group.c */

/* Returns an empty group with room for `capacity` members, or NULL if there is no memory. */
struct group *group_new(uint32_t capacity);
/* Close its events and free it. In a forked child there are no pages to unmap. */
void group_free(struct group *group, bool is_forked);
/* Start the group. Do this last: a member from another PMU that joins a live group reads 0. */
long group_enable(const struct group *group);
/* Map the pages that make read() unnecessary, if every member can do without it. Returns `is_mapped`. */
bool group_map(struct group *group);
void group_unmap(struct group *group);
/* Store the id of the member's event, to recognise its descriptor later. Returns 0 or a negative errno. */
long member_identify(struct member *member);
bool member_owns_descriptor(const struct member *member);

static inline size_t member_data_pages(const struct member *member)
{
    return member->way == WAY_RING;
}

static inline bool group_has_descriptor(const struct group *group)
{
    return group->members->descriptor.fd >= 0;
}

/* reader.c */

/* Set up a zeroed reader for the calling thread. Returns false if there is no memory. */
bool reader_init(struct reader *reader, uint64_t trust_ns);
/* Any thread may call this, and a forked child too. The reader is then empty. */
void reader_release(struct reader *reader);
void reader_add(struct reader *reader, struct group *group);
/* Count context switches with no privilege: from a ring of their records, or else from getrusage. */
struct group *reader_add_switches(struct reader *reader, uint32_t slot, bool may_map);
/* Clear the groups' problems. The difference between two reads is right only if both come after this call. */
void reader_retry(struct reader *reader);
void group_read_by_call(struct reader *reader, struct group *group, uint64_t now_ns, bool is_own_thread);
/* Returns CLOCK_MONOTONIC as this process sees it, or 0 on failure. */
uint64_t reader_clock(void);

/* disabling.c */

/* Open a new sentinel. */
void disabling_watch(struct reader *reader);
/* Check a group's enabled time. `kept_pace` says that it grew as much as the wall clock, and `stands_still` that it did
 * not grow at all between two reads. */
void disabling_check_time(struct reader *reader, bool kept_pace, bool stands_still);
void disabling_check_usage(struct reader *reader, uint64_t now_ns);

/* Whether the program has called PR_TASK_PERF_EVENTS_ENABLE since the last check. */
static inline bool disabling_suspected(const struct reader *reader)
{
    return reader->sentinel && reader->sentinel->lock != reader->sentinel_lock;
}

static inline uint64_t ring_count(const struct member *member)
{
    return member->page->data_head >> member->ring_shift;
}

/* Read a group without a system call. Returns false if it needs read() this time. */
static inline bool group_read_mapped(struct group *group, uint64_t now_ns)
{
    uint64_t elapsed = 0;

    if (group->needs_anchor) {
        if (now_ns >= group->anchor_end_ns || group->members->page->lock != group->anchor_lock)
            return false;
        if (now_ns > group->anchor_ns)
            elapsed = now_ns - group->anchor_ns;
        group->enabled = group->anchor->enabled + elapsed;
        group->running = group->anchor->running + elapsed;
    }
    for (uint32_t i = 0; i < group->size; i++) {
        struct member *member = &group->members[i];

        if (member->way == WAY_RING)
            member->value = ring_count(member);
        else if (member->way == WAY_CLOCK)
            member->value = LARGER(member->value, group->anchor->values[i] + elapsed);
        else if (member->way == WAY_DIRECT && !pmc_read(member->page, &member->value))
            return false;
    }
    return true;
}

/* Update the `value` of each member, or set the `problem` of its group. Do not call this in a forked child. */
static always_inline void reader_read(struct reader *reader, uint64_t now_ns, bool is_own_thread)
{
    for_each_group (reader, group)
        if (!group->problem && !(group->is_mapped && is_own_thread && group_read_mapped(group, now_ns)))
            group_read_by_call(reader, group, now_ns, is_own_thread);
    if (unlikely(now_ns - reader->checked_ns >= CHECK_INTERVAL_NS) && is_own_thread)
        disabling_check_usage(reader, now_ns);
}

/* Returns false if getrusage fails. */
bool thread_usage(struct rusage *usage);

static inline uint64_t usage_switches(const struct rusage *usage)
{
    return usage->ru_nvcsw + usage->ru_nivcsw;
}
