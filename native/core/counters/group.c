/* Manage the descriptors and the mapped pages of one group of counters. */
#include <sys/ioctl.h>

#include "base/memory.h"
#include "counters/reader.h"

struct group *group_new(uint32_t capacity)
{
    size_t members_end = sizeof(struct group) + capacity * sizeof(struct member);
    struct group *group = memory_allocate(members_end + sizeof(struct group_values) + capacity * sizeof(uint64_t));

    if (group)
        group->anchor = (struct group_values *)((char *)group + members_end);
    return group;
}

void group_free(struct group *group, bool is_forked)
{
    /* Close the leader last. Without a leader, the kernel would schedule each member on its own. */
    for (uint32_t i = group->size; i--;) {
        struct member *member = &group->members[i];

        if (!is_forked)
            event_unmap(member->page, member_data_pages(member));
        descriptor_release(&member->descriptor, member_owns_descriptor(member));
    }
    memory_free(group);
}

long member_identify(struct member *member)
{
    return SYSCALL(ioctl, member->descriptor.fd, PERF_EVENT_IOC_ID, &member->id);
}

/* A program may close our descriptor and get the same number for a file of its own. A read() would then steal its
 * data. */
bool member_owns_descriptor(const struct member *member)
{
    uint64_t id = 0;

    return member->descriptor.fd >= 0 && SYSCALL(ioctl, member->descriptor.fd, PERF_EVENT_IOC_ID, &id) == 0
        && id == member->id;
}

long group_enable(const struct group *group)
{
    return SYSCALL(ioctl, group->members->descriptor.fd, PERF_EVENT_IOC_ENABLE, 0);
}

static bool member_map(struct member *member)
{
    if (!member->page && member_owns_descriptor(member))
        member->page = event_map(member->descriptor.fd, member_data_pages(member));
    return member->page && (member->way != WAY_DIRECT || member->page->cap_user_rdpmc);
}

/* If one member needs read(), that call returns the values of the whole group. So we map all members or none. */
bool group_map(struct group *group)
{
    const struct member *leader = group->members;

    for_each_member (group, member)
        if (member->way == WAY_READ || member->way == WAY_USAGE
            || (member->way == WAY_DIRECT) != (leader->way == WAY_DIRECT))
            return false;
    for_each_member (group, member) {
        if ((member == leader || member->way == WAY_RING || member->way == WAY_DIRECT) && !member_map(member)) {
            group_unmap(group);
            return false;
        }
    }
    group->anchor_end_ns = 0;
    group->needs_anchor = true;
    return group->is_mapped = true;
}

void group_unmap(struct group *group)
{
    group->is_mapped = false;
    for_each_member (group, member) {
        /* If the member has no descriptor, only its page keeps the event alive. */
        if (member->descriptor.fd >= 0) {
            event_unmap(member->page, member_data_pages(member));
            member->page = NULL;
        }
    }
}
