/* Move our descriptors to numbers that the program is unlikely to need. */
#include "base/descriptors.h"

#include <fcntl.h>

#define LEAST_ALLOWANCE 16
#define KEPT_FOR_FILES 4
/* The kernel's descriptor table grows to the highest number in use, and each fork copies it. So if the soft limit is
 * higher than this, we prefer a number below the limit. */
#define CHEAP_TABLE_SIZE 4096
/* Scripts and daemons choose low numbers themselves, as in `exec 9>lock`. We keep out of those. */
#define FIRST_UNNAMED 32

struct lock descriptors_lock;
static unsigned held_below_limit;

/* If this returns true, it holds descriptors_lock until limit_restore is called. */
bool limit_raise(struct rlimit *before)
{
    lock_take(&descriptors_lock);
    if (SYSTEM(getrlimit(RLIMIT_NOFILE, before)) == 0 && before->rlim_cur < before->rlim_max
        && SYSTEM(setrlimit(RLIMIT_NOFILE, &(struct rlimit){before->rlim_max, before->rlim_max})) == 0)
        return true;
    lock_release(&descriptors_lock);
    return false;
}

void limit_restore(const struct rlimit *before)
{
    struct rlimit now;

    /* If another thread of the program has set the limit in the meantime, keep that thread's value. */
    if (SYSTEM(getrlimit(RLIMIT_NOFILE, &now)) < 0
        || (now.rlim_cur == before->rlim_max && now.rlim_max == before->rlim_max))
        SYSTEM(setrlimit(RLIMIT_NOFILE, before));
    lock_release(&descriptors_lock);
}

static int copy_from(int fd, rlim_t lowest)
{
    return SYSCALL(fcntl, fd, F_DUPFD_CLOEXEC, (int)lowest);
}

static bool hold_above_limit(struct descriptor *held, int fd)
{
    struct rlimit limit;

    if (!limit_raise(&limit))
        return false;
    *held = (struct descriptor){.fd = (rlim_t)fd >= limit.rlim_cur ? fd : copy_from(fd, LARGER(limit.rlim_cur, 3))};
    limit_restore(&limit);
    return held->fd >= 0;
}

static bool hold_below_limit(struct descriptor *held, int fd, rlim_t limit, enum descriptor_use use, bool may_exceed)
{
    rlim_t allowance = LARGER(LEAST_ALLOWANCE, limit / 64) - (use == FOR_COUNTER ? KEPT_FOR_FILES : 0);

    bool is_surplus = fetch_add(held_below_limit, 1) >= allowance;
    if (!is_surplus || may_exceed) {
        int moved = fd >= FIRST_UNNAMED ? fd : copy_from(fd, FIRST_UNNAMED);

        if (moved < 0)
            moved = fd > STDERR_FILENO ? fd : copy_from(fd, STDERR_FILENO + 1);
        *held = (struct descriptor){moved, .is_below_limit = true, .is_surplus = is_surplus};
        if (moved >= 0)
            return true;
    }
    fetch_add(held_below_limit, -1);
    return false;
}

int descriptor_hold(struct descriptor *held, int fd, enum descriptor_use use)
{
    struct rlimit limit = {0};

    SYSTEM(getrlimit(RLIMIT_NOFILE, &limit));
    bool prefers_above = limit.rlim_cur <= CHEAP_TABLE_SIZE;
    bool is_held = (prefers_above && hold_above_limit(held, fd))
        || hold_below_limit(held, fd, limit.rlim_cur, use, false)
        || (!prefers_above && hold_above_limit(held, fd))
        || (use == FOR_FILE && hold_below_limit(held, fd, limit.rlim_cur, use, true));
    if (!is_held)
        *held = NO_DESCRIPTOR;
    if (held->fd != fd)
        SYSCALL(close, fd);
    return held->fd >= 0 ? 0 : -EMFILE;
}

void descriptor_release(struct descriptor *held, bool is_still_ours)
{
    if (held->fd < 0)
        return;
    if (is_still_ours)
        SYSCALL(close, held->fd);
    if (held->is_below_limit)
        fetch_add(held_below_limit, -1);
    *held = NO_DESCRIPTOR;
}
