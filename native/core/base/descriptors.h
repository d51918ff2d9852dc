/* Keep descriptors open without using up those that the program may need.
 *
 * A descriptor that we hold is never 0, 1 or 2. We place it above the soft limit of RLIMIT_NOFILE if the hard limit
 * leaves room. Below the soft limit we have an allowance: 16 descriptors, or 1/64 of the limit if that is more.
 */
#pragma once
#include <sys/resource.h>

#include "base/lock.h"

/* This lock is held while the soft limit is raised, and across fork. Take no other lock while you hold it. */
extern struct lock descriptors_lock;

struct descriptor {
    int fd; /* Negative if there is none. */
    bool is_below_limit;
    bool is_surplus; /* It exceeds the allowance, so its owner should close it after each use. */
};

#define NO_DESCRIPTOR ((struct descriptor){.fd = -1})

/* No event can be written without the trace's files. So counters must leave a few descriptors of the allowance for
 * files, and a file may exceed the allowance. */
enum descriptor_use { FOR_FILE, FOR_COUNTER };

/* Take over `fd`, which may move to another number. On failure this closes it and returns -EMFILE. */
int descriptor_hold(struct descriptor *held, int fd, enum descriptor_use use);

/* A program may close a descriptor that it never opened, and then get the same number for a file of its own. So the
 * caller must check first whether the descriptor `is_still_ours`. If it is not, it is forgotten but not closed. */
void descriptor_release(struct descriptor *held, bool is_still_ours);

/* Raise the soft limit to the hard one. If this returns true, call limit_restore soon. */
bool limit_raise(struct rlimit *before);
void limit_restore(const struct rlimit *before);

/* Make a call that returns a new descriptor. If the program has used up its descriptors, try once more with the soft
 * limit raised. */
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
