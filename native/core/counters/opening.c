/* Open the counters of a recipe on the calling thread.
 *
 * The traced process may have less privilege than the command that compiled the recipe. Where the kernel refuses a
 * counter, we fall back on a narrower one or on another source, or mark it as unread.
 */
#include "base/memory.h"
#include "counters/recipe.h"
#include "counters/thread_counters.h"

struct opening {
    struct thread_counters *counters;
    const void *recipe;
    bool may_map;
};

static enum usage usage_of(const struct perf_event_attr *attr)
{
    static const enum usage usages[] = {
        [PERF_COUNT_SW_PAGE_FAULTS] = USAGE_FAULTS,
        [PERF_COUNT_SW_CONTEXT_SWITCHES] = USAGE_SWITCHES,
        [PERF_COUNT_SW_PAGE_FAULTS_MIN] = USAGE_MINOR_FAULTS,
        [PERF_COUNT_SW_PAGE_FAULTS_MAJ] = USAGE_MAJOR_FAULTS,
    };

    return attr->type == PERF_TYPE_SOFTWARE && attr->config < COUNT_OF(usages) ? usages[attr->config] : USAGE_NONE;
}

static int open_for_host(struct perf_event_attr *attr, int leader)
{
    int fd = event_open(attr, leader);

    /* Some PMUs, such as Apple's, cannot count guests and want to be told not to. */
    if (fd == -EOPNOTSUPP && !attr->exclude_guest && !attr->exclude_host) {
        attr->exclude_guest = 1;
        fd = event_open(attr, leader);
        attr->exclude_guest = 0;
    }
    return fd;
}

/* Returns a descriptor or a negative errno. The entry is passed by value, because this changes it. */
static int open_entry(const struct opening *opening, struct recipe_entry entry, int leader, bool as_ring)
{
    struct perf_event_attr *attr = &entry.attr;

    attr->read_format = PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attr->sample_type = attr->freq = attr->precise_ip = attr->inherit = attr->enable_on_exec = 0;
    attr->sample_period = as_ring ? 1 : 0;
    attr->pinned = leader < 0;
    attr->exclusive &= leader < 0;
    attr->disabled = leader < 0 && !as_ring;
    if (as_ring)
        event_quiet_ring(attr);
#ifdef __aarch64__
    if (entry.way == WAY_DIRECT && opening->may_map)
        attr->config1 |= ARM_USER_ACCESS;
#endif
    int fd = open_for_host(attr, leader);
    if (problem_of_errno(-fd) != PROBLEM_DENIED || !(entry.flags & RECIPE_MAY_NARROW))
        return fd;
    attr->exclude_kernel = attr->exclude_hv = 1;
    int narrowed = open_for_host(attr, leader);
    /* The clock events keep counting in kernel mode, even if that mode is excluded. */
    if (narrowed >= 0 && entry.way != WAY_CLOCK)
        opening->counters->slots[entry.slot].user_only = true;
    /* A PMU that cannot tell the modes apart rejects the second try. The first error is then the one to report. */
    return narrowed == -EINVAL || narrowed == -EOPNOTSUPP ? fd : narrowed;
}

/* Handle a counter that could not be opened. Context switches can be counted from other sources. Any other slot becomes
 * unread, even if its other entries open: a sum over only some kinds of core would look like the whole count. */
static void handle_refusal(const struct opening *opening, uint32_t slot, enum usage usage, enum problem problem)
{
    struct thread_counters *counters = opening->counters;
    const struct group *group = NULL;

    if (usage == USAGE_SWITCHES)
        group = reader_add_switches(&counters->reader, slot, opening->may_map);
    if (group)
        counters->slots[slot].source = group->is_mapped ? "switch records" : "getrusage";
    else
        counters_mark_unread(counters, slot, usage == USAGE_SWITCHES ? PROBLEM_NO_MEMORY : problem);
}

static struct member member_for(const struct recipe_entry *entry, enum way way, int fd)
{
    return (struct member){
        .way = way,
        .ring_shift = SAMPLE_SHIFT,
        .slot = entry->slot,
        .usage = usage_of(&entry->attr),
        .descriptor = {.fd = fd},
    };
}

/* Open the entry as a ring, which is a group of its own with no descriptor. Returns false if the ring cannot be mapped,
 * so that the entry must use read(). */
static bool open_ring(const struct opening *opening, const struct recipe_entry *entry)
{
    int fd = open_entry(opening, *entry, -1, true);

    if (fd < 0) {
        handle_refusal(opening, entry->slot, usage_of(&entry->attr), problem_of_errno(-fd));
        return true;
    }
    struct group *group = group_new(1);
    perf_page *page = group ? event_map(fd, 1) : NULL;
    event_close(fd);
    if (!page) {
        memory_free(group);
        return false;
    }
    group->members[group->size++] = member_for(entry, WAY_RING, -1);
    group->members->page = page;
    group->is_mapped = true;
    reader_add(&opening->counters->reader, group);
    return true;
}

static void drop_descriptor(struct member *member)
{
    event_close(member->descriptor.fd);
    member->descriptor = NO_DESCRIPTOR;
}

static bool hold_descriptor(struct member *member)
{
    return descriptor_hold(&member->descriptor, member->descriptor.fd, FOR_COUNTER) == 0;
}

/* Add a member to the group. It keeps its descriptor only if no mapped page can keep its event alive. For the leader,
 * finish_group decides that. */
static enum problem join_group(const struct opening *opening, struct group *group, struct member member)
{
    if (group->size && opening->may_map && (member.page = event_map(member.descriptor.fd, 0))) {
        drop_descriptor(&member);
    } else if (member_identify(&member) < 0) {
        drop_descriptor(&member);
        return PROBLEM_UNREADABLE;
    } else if (group->size && !hold_descriptor(&member)) {
        return PROBLEM_NO_DESCRIPTORS;
    }
    group->members[group->size++] = member;
    return PROBLEM_NONE;
}

static bool reads_registers(struct group *group)
{
    for_each_member (group, member)
        if (!group->is_mapped || member->way != WAY_DIRECT || !pmc_read(member->page, &member->value))
            return false;
    return true;
}

static void finish_group(const struct opening *opening, struct group *group)
{
    enum problem problem = PROBLEM_NONE;

    if (opening->may_map)
        group_map(group);
    if (group_enable(group) < 0) {
        problem = PROBLEM_UNREADABLE;
    } else if (reads_registers(group)) {
        drop_descriptor(group->members);
        group->needs_anchor = false;
    } else if (!hold_descriptor(group->members)) {
        problem = PROBLEM_NO_DESCRIPTORS;
    }
    if (!problem) {
        reader_add(&opening->counters->reader, group);
        return;
    }
    for_each_member (group, member)
        handle_refusal(opening, member->slot, member->usage, problem);
    group_free(group, false);
}

static void open_group(const struct opening *opening, uint32_t first, uint32_t end);

/* The kernel has refused the entry as a group member. If it opens alone, the group was the cause. */
static void open_outside_group(const struct opening *opening, const struct recipe_entry *entry, uint32_t index)
{
    if (entry->flags & RECIPE_MAY_LEAVE_GROUP) {
        open_group(opening, index, index + 1);
        return;
    }
    int fd = open_entry(opening, *entry, -1, false);
    if (fd >= 0)
        event_close(fd);
    handle_refusal(opening, entry->slot, usage_of(&entry->attr), fd < 0 ? problem_of_errno(-fd) : PROBLEM_CROWDED);
}

static void open_group(const struct opening *opening, uint32_t first, uint32_t end)
{
    struct group *group = group_new(end - first);
    struct recipe_entry entry;

    for (uint32_t i = first; i < end; i++) {
        recipe_entry(opening->recipe, i, &entry);
        bool can_be_ring = entry.way == WAY_RING || entry.way == WAY_STILL;

        if (!group || entry.flags & RECIPE_ALWAYS_ZERO) {
            handle_refusal(opening, entry.slot, usage_of(&entry.attr), group ? PROBLEM_ALWAYS_ZERO : PROBLEM_NO_MEMORY);
            continue;
        }
        if (can_be_ring && opening->may_map && open_ring(opening, &entry))
            continue;
        int fd = open_entry(opening, entry, group->size ? group->members->descriptor.fd : -1, false);
        if (fd < 0 && group->size && !problem_is_temporary(problem_of_errno(-fd))) {
            open_outside_group(opening, &entry, i);
            continue;
        }
        enum way way = entry.way == WAY_RING ? WAY_READ : entry.way;
        enum problem problem = fd < 0 ? problem_of_errno(-fd) : join_group(opening, group, member_for(&entry, way, fd));
        if (problem)
            handle_refusal(opening, entry.slot, usage_of(&entry.attr), problem);
    }
    if (group && group->size)
        finish_group(opening, group);
    else
        memory_free(group);
}

struct thread_counters *counters_open(const void *recipe, size_t size, bool may_map)
{
    struct recipe_entry entry;
    uint32_t slots, first = 0, group = 0;

    if (!counters_check_recipe(recipe, size, &slots))
        return NULL;
    struct thread_counters *counters = memory_allocate(sizeof *counters + slots * sizeof *counters->slots);
    if (!counters || !reader_init(&counters->reader, 0)) {
        memory_free(counters);
        return NULL;
    }
    counters->slot_count = slots;
    counters->is_paused = true;
    for (uint32_t i = 0; i < slots; i++)
        counters->slots[i].source = "perf_event";

    const struct opening opening = {counters, recipe, may_map};
    uint32_t entries = recipe_header(recipe).entries;
    for (uint32_t i = 0; i < entries; i++) {
        recipe_entry(recipe, i, &entry);
        counters->slots[entry.slot].members++;
        if (i && entry.group != group) {
            open_group(&opening, first, i);
            first = i;
        }
        group = entry.group;
    }
    if (entries)
        open_group(&opening, first, entries);
    for (uint32_t i = 0; i < slots; i++)
        if (!counters->slots[i].members)
            counters_mark_unread(counters, i, PROBLEM_NO_EVENT);
    return counters;
}
