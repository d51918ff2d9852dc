/* The clock of every recording: CLOCK_MONOTONIC as it is outside any time namespace. */
#pragma once
#include <time.h>

#include "base/system.h"

/* Each thread has its own clock state. */
struct clock {
    uint64_t cycles, ns; /* The TSC and the time at the last real read. */
    uint64_t life;       /* For how many cycles after it the time may be extrapolated. */
    uint64_t scale;      /* Nanoseconds per cycle, times 2^32. */
    uint64_t latest;

    uint64_t base_cycles, base_ns, measured_scale, quickest_read;
    int64_t namespace_offset, wall_offset;
};

/* Two differences between clocks, as the recorder measured them. A process that cannot read /proc uses them to find the
 * offset of its time namespace. */
struct clock_reference {
    int64_t wall_offset; /* CLOCK_REALTIME minus the recording's clock. */
    int64_t tick_offset; /* The recording's clock minus the time from times(2). */
};

void clock_prepare(const struct clock_reference *reference);
void clock_after_fork(void);
uint64_t clock_read_exactly(struct clock *clock);

/* Each result is greater than the one before it. */
static always_inline uint64_t clock_now(struct clock *clock)
{
    uint64_t elapsed = UINT64_MAX, now;

#ifdef __x86_64__
    if (clock->life)
        elapsed = __builtin_ia32_rdtsc() - clock->cycles;
#endif
    if (likely(elapsed < clock->life))
        now = clock->ns + (elapsed * clock->scale >> 32);
    else
        now = clock_read_exactly(clock);
    return clock->latest = LARGER(now, clock->latest + 1);
}

/* Read one of this process's own clocks. The vDSO serves these reads and they cannot fail, so this does not use
 * SYSTEM. */
static always_inline uint64_t clock_read(clockid_t id)
{
    struct timespec now;

    clock_gettime(id, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}
