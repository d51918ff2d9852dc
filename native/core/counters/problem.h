/* The reasons why a counter is not read. */
#pragma once
#include <stdbool.h>

enum problem {
    PROBLEM_NONE,
    /* These can happen while a counter is in use. */
    PROBLEM_LOST_PMU,
    PROBLEM_CLOSED,
    PROBLEM_DISABLED,
    PROBLEM_NO_REGISTER,
    PROBLEM_UNREADABLE,
    PROBLEM_FORKED,
    /* These can happen when it is opened. */
    PROBLEM_NO_DESCRIPTORS,
    PROBLEM_NO_MEMORY,
    PROBLEM_DENIED,
    PROBLEM_NO_PERF,
    PROBLEM_NO_EVENT,
    PROBLEM_REJECTED,
    PROBLEM_BUSY,
    PROBLEM_CROWDED,
    PROBLEM_ALWAYS_ZERO,
    PROBLEM_COUNT,
};

/* The text has the form "STATUS: cause; remedy". */
const char *problem_text(enum problem problem);

/* Whether opening the counter again, a little later, may succeed. */
bool problem_is_temporary(enum problem problem);

/* Classify the errno of a failed perf_event_open. */
enum problem problem_of_errno(int code);
