/* CLOCK_MONOTONIC for events that come close together, at half the cost.
 *
 * The vDSO drains the pipeline before it reads the time stamp counter. Where the kernel's clock is that counter,
 * a read within 50 us of a real one is extrapolated from it. That is right to some tens of nanoseconds.
 */
#include "writer.h"

#include <fcntl.h>

#define LIFE_NS 50000
#define SLOWEST_ANCHOR 500 /* cycles */
#define SHORTEST_BASELINE_NS 2000000 /* over which to measure the counter's rate */
#define LONGEST_BASELINE_NS 1000000000

struct event_clock event_clock;

#ifdef __x86_64__

static bool kernel_trusts_tsc(void)
{
    char name[8];
    int fd = open("/sys/devices/system/clocksource/clocksource0/current_clocksource", O_RDONLY | O_CLOEXEC);
    bool trusts = fd >= 0 && read(fd, name, sizeof name) == 4 && !memcmp(name, "tsc\n", 4);

    if (fd >= 0)
        close(fd);
    return trusts;
}

uint64_t clock_read_exactly(void)
{
    static uint64_t base_cycles, base_ns, measured, quickest = UINT32_MAX;
    static int trusted = -1;

    if (trusted < 0)
        trusted = kernel_trusts_tsc();
    if (!trusted)
        return counters_now();
    __builtin_ia32_lfence();
    uint64_t before = __builtin_ia32_rdtsc(), now = counters_now(), took = __builtin_ia32_rdtsc() - before;
    uint64_t cycles = before + took / 2;

    event_clock.life = 0;
    /* A slow read does not say when in it the kernel looked. The measure of slow relaxes, in case the CPU has. */
    quickest = Py_MIN(quickest + 1, took);
    if (took > quickest + quickest / 4 || took > SLOWEST_ANCHOR)
        return now;
    if (now - base_ns >= SHORTEST_BASELINE_NS) {
        uint64_t scale = 0;

        if (now - base_ns < LONGEST_BASELINE_NS && cycles > base_cycles)
            scale = ((now - base_ns) << 32) / (cycles - base_cycles);
        /* Two measurements must agree: the counter can jump, as when the machine sleeps. */
        event_clock.scale = (uint64_t)llabs((int64_t)(scale - measured)) < scale >> 13 ? scale : 0;
        measured = scale;
        base_cycles = cycles;
        base_ns = now;
    }
    event_clock.cycles = cycles;
    event_clock.ns = now;
    event_clock.life = event_clock.scale ? ((uint64_t)LIFE_NS << 32) / event_clock.scale : 0;
    return now;
}

#else

uint64_t clock_read_exactly(void)
{
    return counters_now();
}

#endif
