/* Explain each reason why a counter is not read. */
#include "counters/problem.h"

#include <errno.h>

static const char *const texts[PROBLEM_COUNT] = {
    [PROBLEM_NONE] = "",
    [PROBLEM_LOST_PMU] = "not-counted: it lost the PMU to other pinned counters; "
                         "count fewer hardware events, or stop the other profiler",
    [PROBLEM_CLOSED] = "not-counted: the program closed its descriptor; "
                       "leave open the descriptors that it did not open",
    [PROBLEM_DISABLED] = "not-counted: the program disabled its counters with prctl(PR_TASK_PERF_EVENTS_DISABLE); "
                         "remove that call",
    [PROBLEM_NO_REGISTER] = "not-counted: it lost the PMU to other pinned counters, or the program disabled it with "
                            "prctl; count fewer hardware events, stop the other profiler, or remove that call",
    [PROBLEM_UNREADABLE] = "not-counted: the kernel refused to read it; check the program's seccomp filter",
    [PROBLEM_FORKED] = "not-counted: it counts the parent of this process; open it again after fork",
    [PROBLEM_NO_DESCRIPTORS] = "denied: no file descriptor can be spared for it; "
                               "raise the hard limit ('ulimit -Hn') above the soft one, or count fewer events",
    [PROBLEM_NO_MEMORY] = "unsupported: there is no memory for it; count fewer events, or raise the memory limit",
    [PROBLEM_DENIED] = "denied: this process may not count it; give it CAP_PERFMON, lower "
                       "kernel.perf_event_paranoid, or allow perf_event_open in its seccomp filter",
    [PROBLEM_NO_PERF] = "unsupported: perf events are missing or filtered out here; run outside the sandbox",
    [PROBLEM_NO_EVENT] = "unsupported: this machine's PMUs do not have this event; "
                         "'pmutrace list' shows what opens here",
    [PROBLEM_REJECTED] = "unsupported: the kernel rejects the event's terms or modifiers; "
                         "check them with 'pmutrace explain'",
    [PROBLEM_BUSY] = "unsupported: the PMU or the breakpoint registers are in use; stop the other profiler or debugger",
    [PROBLEM_CROWDED] = "not-counted: it opens alone, but the PMU cannot count it together with its group; "
                        "split the group",
    [PROBLEM_ALWAYS_ZERO] = "not-counted: it happens only in kernel mode, which its modifiers leave out; drop ':u'",
};

const char *problem_text(enum problem problem)
{
    return texts[problem];
}

bool problem_is_temporary(enum problem problem)
{
    return problem == PROBLEM_NO_DESCRIPTORS || problem == PROBLEM_NO_MEMORY || problem == PROBLEM_CLOSED
        || problem == PROBLEM_UNREADABLE || problem == PROBLEM_FORKED;
}

enum problem problem_of_errno(int code)
{
    switch (code) {
    case EMFILE:
    case ENFILE:
        return PROBLEM_NO_DESCRIPTORS;
    case ENOMEM:
        return PROBLEM_NO_MEMORY;
    case EACCES:
    case EPERM:
        return PROBLEM_DENIED;
    case ENOSYS:
        return PROBLEM_NO_PERF;
    case ENOENT:
    case ENODEV:
    case ENXIO:
        return PROBLEM_NO_EVENT;
    case EBUSY:
    case ENOSPC:
        return PROBLEM_BUSY;
    default:
        return PROBLEM_REJECTED;
    }
}
