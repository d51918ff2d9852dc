/* Read one thread's counters: from mapped pages where the kernel allows it, else with one read() per group.
 *
 * A Reader is the object that counting.contexts.open_thread returns: cast its PyObject pointer. Hold the GIL.
 * Reading allocates nothing, takes no page fault of its own and leaves errno alone.
 */
#pragma once
#include <Python.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "packet.h"
#include "counters/pmc.h"

#define FAULT_RECORD_SIZE 8   /* A sample with no fields is a bare header. */
#define SWITCH_RECORDS_SIZE 16 /* One header going out, one coming back. */
#define SLOWEST_ANCHOR_NS 20000
#define READ_ATTEMPTS 100

/* How a counter can be had without a system call. */
enum way {
    WAY_READ,     /* It cannot. */
    WAY_RING,     /* Each hit writes one record to the counter's own ring. */
    WAY_CLOCK,    /* It moves as the wall clock does, while the thread keeps its CPU. */
    WAY_STILL,    /* It stands still while the thread keeps its CPU. */
    WAY_DIRECT,   /* It is a register of the PMU. */
    WAY_SWITCHES, /* No counter at all: the reader's switch records, or else getrusage. */
};

enum outcome { READ_DONE, READ_LOST_PMU, READ_FAILED };

typedef const volatile struct perf_event_mmap_page perf_page;

struct member {
    uint64_t value; /* As of the last read. */
    perf_page *page;
    enum way way;
    uint32_t slot;
    bool adds; /* An earlier member has the same slot, as on a CPU with two kinds of core. */
    int fd;
    uint64_t id;
};

/* PERF_FORMAT_GROUP with both times. */
struct group_values {
    uint64_t size, enabled, running, values[];
};

struct group {
    struct member *members; /* The leader is first. */
    uint32_t size;
    bool mapped;                 /* Every member has a way around read(). */
    bool needs_anchor, anchored; /* The anchor is the last read(), with the time and the mark that it had. */
    uint64_t anchor_ns, anchor_mark;
    int64_t anchor_life_ns;
    struct group_values *anchor;
    uint64_t enabled, running; /* As of the last read. */
    uint64_t checked_ns;
};

typedef struct {
    PyObject_HEAD
    uint32_t slots; /* How many values reader_read stores. */
    uint32_t group_count;
    struct group *groups;
    const volatile uint64_t *process; /* A word that fork wipes. It equals `born` only in the opening process. */
    uint64_t born;
    pthread_t thread;
    perf_page *switches;
    uint64_t switches_before; /* What getrusage said at the opening. */
    uint64_t trust_ns;        /* For how long a descriptor that was ours is taken to be ours still. */
    bool for_blocks;          /* A Meter reads it, and not a trace's writer. */
    bool has_gaps;            /* Some slot has no member. */
    uint64_t system_reads;
} Reader;

static inline uint64_t counters_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline uint64_t thread_switches(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw + usage.ru_nivcsw;
}

/* After fork the descriptors still count the parent, and the pages are gone: touching one is a segfault. */
static inline bool reader_is_forked(const Reader *reader)
{
    return *reader->process != reader->born;
}

/* A program may close descriptors that it never opened. Reading their successors would steal its data. */
static inline bool member_owns_fd(const struct member *member)
{
    uint64_t id;

    return member->fd >= 0 && ioctl(member->fd, PERF_EVENT_IOC_ID, &id) == 0 && id == member->id;
}

/* A number that moves whenever the group leaves its CPU. */
static inline uint64_t group_mark(const Reader *reader, const struct group *group)
{
    return group->members->way == WAY_DIRECT ? group->members->page->lock : reader->switches->data_head;
}

static inline enum outcome group_call_read(Reader *reader, struct group *group)
{
    ssize_t expected = sizeof *group->anchor + group->size * sizeof(uint64_t), got;
    int attempts = READ_ATTEMPTS;

    reader->system_reads++;
    /* ECHILD lasts while an inherited copy of the group is half built or half torn down. */
    while ((got = read(group->members->fd, group->anchor, expected)) < 0 && errno == ECHILD && --attempts)
        usleep(50);
    if (got == 0)
        return READ_LOST_PMU;
    return got == expected && group->anchor->size == group->size ? READ_DONE : READ_FAILED;
}

static inline enum outcome group_read_by_call(
    Reader *reader, struct group *group, uint64_t now_ns, bool own_thread)
{
    struct member *members = group->members;
    bool anchoring = group->mapped && group->needs_anchor && own_thread;
    int saved_errno = errno;

    if (members->way == WAY_SWITCHES) {
        if (!own_thread)
            return READ_FAILED;
        members->value = thread_switches() - reader->switches_before;
        return READ_DONE;
    }
    group->anchored = false;
    if (now_ns - group->checked_ns >= reader->trust_ns) {
        if (!member_owns_fd(members)) {
            errno = saved_errno;
            return READ_FAILED;
        }
        group->checked_ns = now_ns;
    }
    uint64_t mark = anchoring ? group_mark(reader, group) : 0, before = anchoring ? counters_now() : 0;
    enum outcome outcome = group_call_read(reader, group);
    errno = saved_errno;
    if (outcome != READ_DONE)
        return outcome;
    if (anchoring) {
        /* The kernel took its values somewhere between the two clock reads. Far apart, they fix nothing. */
        uint64_t took = counters_now() - before;
        group->anchored = took < SLOWEST_ANCHOR_NS || members->way == WAY_DIRECT;
        group->anchor_ns = before + took / 2;
        group->anchor_mark = mark;
    }
    group->enabled = group->anchor->enabled;
    group->running = group->anchor->running;
    for (uint32_t i = 0; i < group->size; i++) {
        uint64_t value = group->anchor->values[i];

        if (members[i].way == WAY_RING && group->mapped)
            value = members[i].page->data_head / FAULT_RECORD_SIZE;
        if (members[i].way != WAY_CLOCK || value > members[i].value)
            members[i].value = value;
    }
    return READ_DONE;
}

/* Out of line, to keep the mapped path short. */
static __attribute__((noinline, unused)) enum outcome group_read_slowly(
    Reader *reader, struct group *group, uint64_t now_ns, bool own_thread)
{
    return group_read_by_call(reader, group, now_ns, own_thread);
}

static inline bool group_read_mapped(const Reader *reader, struct group *group, uint64_t now_ns)
{
    int64_t elapsed = 0;

    if (group->needs_anchor) {
        elapsed = now_ns - group->anchor_ns;
        if (!group->anchored || elapsed > group->anchor_life_ns || group_mark(reader, group) != group->anchor_mark)
            return false;
        if (elapsed < 0)
            elapsed = 0;
        group->enabled = group->anchor->enabled + elapsed;
        group->running = group->anchor->running + elapsed;
    }
    for (uint32_t i = 0; i < group->size; i++) {
        struct member *member = &group->members[i];

        if (member->way == WAY_RING) {
            member->value = member->page->data_head / FAULT_RECORD_SIZE;
        } else if (member->way == WAY_CLOCK) {
            uint64_t value = group->anchor->values[i] + elapsed;
            if (value > member->value)
                member->value = value;
        } else if (member->way == WAY_SWITCHES) {
            member->value = reader->switches->data_head / SWITCH_RECORDS_SIZE;
        } else if (member->way == WAY_DIRECT && !pmc_read(member->page, &member->value)) {
            return false;
        }
    }
    return true;
}

/* Bring each member's `value` up to date. The reader must not be forked. */
static inline enum outcome group_read(Reader *reader, struct group *group, uint64_t now_ns, bool own_thread)
{
    if (group->mapped && own_thread && group_read_mapped(reader, group, now_ns))
        return READ_DONE;
    return group_read_slowly(reader, group, now_ns, own_thread);
}

/* Store reader->slots values, each a total or COUNTER_UNREAD. `now_ns` is CLOCK_MONOTONIC, just taken. */
static inline void reader_read(Reader *reader, uint64_t now_ns, uint64_t *values)
{
    bool forked = reader_is_forked(reader), own_thread = pthread_equal(reader->thread, pthread_self());

    if (__builtin_expect(forked || reader->has_gaps, 0)) {
        memset(values, 0xff, reader->slots * sizeof *values);
        if (forked)
            return;
    }
    for (struct group *group = reader->groups, *end = group + reader->group_count; group < end; group++) {
        bool done = group_read(reader, group, now_ns, own_thread) == READ_DONE;

        for (const struct member *member = group->members, *last = member + group->size; member < last; member++) {
            uint64_t value = done ? member->value : COUNTER_UNREAD;

            if (member->adds && done)
                value = values[member->slot] == COUNTER_UNREAD ? COUNTER_UNREAD : values[member->slot] + value;
            values[member->slot] = value;
        }
    }
}
