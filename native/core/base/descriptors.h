/* Hold descriptors without using up the program's own.
 *
 * A descriptor that is held is never 0, 1 or 2. It lies above the soft limit where the hard limit leaves room.
 * Below the soft limit the core holds at most 16, or one in 64 of the limit if that is more.
 */
#pragma once
#include <sys/resource.h>

#include "base/lock.h"

/* Held while the soft limit is raised, and across fork. No other lock is taken under it. */
extern struct lock descriptors_lock;

struct descriptor {
    int fd; /* Negative if there is none. */
    bool is_below_limit;
    bool is_surplus; /* It is past the allowance, so its holder lets it go after each use if it can. */
};

#define NO_DESCRIPTOR ((struct descriptor){.fd = -1})

/* Counters leave a few of the allowed descriptors to the trace's files, without which no event could be written.
 * For the same reason a file is never refused. */
enum descriptor_use { FOR_FILE, FOR_COUNTER };

/* Take over `fd`, which may get another number. If it cannot be held, it is closed, and this returns -EMFILE. */
int descriptor_hold(struct descriptor *held, int fd, enum descriptor_use use);

/* A program may close descriptors that it never opened, and their numbers are then its own. So the caller checks
 * first that the descriptor `is_still_ours`. If not, it is only forgotten. */
void descriptor_release(struct descriptor *held, bool is_still_ours);

bool limit_raise(struct rlimit *before);
void limit_restore(const struct rlimit *before);

/* Make a call that returns a new descriptor, past the soft limit if the program has used all that are below it. */
#define WITH_ROOM(opening)                                         \
    ({                                                             \
        struct rlimit limit_before;                                \
        long opened;                                               \
        for (bool is_raised = false;; is_raised = true) {          \
            opened = (opening);                                    \
            if (is_raised)                                         \
                limit_restore(&limit_before);                      \
            if (is_raised || opened != -EMFILE || !limit_raise(&limit_before)) \
                break;                                             \
        }                                                          \
        (int)opened;                                               \
    })
