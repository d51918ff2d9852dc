/* Read the recording's clock, in any time namespace, and at half the cost for events that come close together.
 *
 * The vDSO drains the pipeline before it reads the time stamp counter. Where the kernel's clock is that counter,
 * a read within 50 us of a real one is extrapolated from it. That is right to some tens of nanoseconds.
 */
#include "clock.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"

#define LIFE_NS 50000
#define SLOWEST_READ 500             /* cycles */
#define SHORTEST_BASELINE_NS 2000000 /* over which to measure the counter's rate */
#define LONGEST_BASELINE_NS 1000000000
#define QUICKEST_NAMESPACE_CHANGE_NS 1000
#define NS_PER_TICK 10000000               /* of times(2) */
#define FIRST_TIME_NAMESPACE 0xEFFFFFFAu /* PROC_TIME_INIT_INO */

static struct lock lock;
static bool is_prepared, kernel_uses_tsc;
static int64_t namespace_offset;
static struct clock_reference known; /* For the process's own CLOCK_MONOTONIC. */

/* This changes only when the wall clock is set, the machine sleeps, or the process enters a time namespace. */
static int64_t read_wall_offset(void)
{
    uint64_t before, wall;

    do {
        before = clock_read(CLOCK_MONOTONIC_COARSE);
        wall = clock_read(CLOCK_REALTIME_COARSE);
    } while (before != clock_read(CLOCK_MONOTONIC_COARSE));
    return wall - before;
}

/* /proc has the offsets of the namespace that children get, which is not always the process's own. */
static bool read_namespace_offset(int64_t *offset)
{
    struct stat own, of_children;
    char text[128], *rest;

    if (SYSTEM(stat("/proc/self/ns/time", &own)) < 0)
        return false;
    if (own.st_ino == FIRST_TIME_NAMESPACE) {
        *offset = 0;
        return true;
    }
    if (SYSTEM(stat("/proc/self/ns/time_for_children", &of_children)) < 0 || own.st_ino != of_children.st_ino
        || file_read_text("/proc/self/timens_offsets", text, sizeof text) <= 0 || !(rest = strchr(text, ' ')))
        return false;
    int64_t seconds = strtoll(rest, &rest, 10);
    *offset = seconds * 1000000000 + strtoll(rest, NULL, 10);
    return true;
}

/* No namespace shifts the wall clock or times(2). The first is exact but can be set. The second is coarse. */
static void find_namespace_offset(int64_t wall_offset)
{
    long ticks = SYSCALL(times, NULL);
    int64_t tick_offset
        = is_error(ticks) ? known.tick_offset : (int64_t)clock_read(CLOCK_MONOTONIC) - ticks * NS_PER_TICK;

    if (!read_namespace_offset(&namespace_offset) && llabs(tick_offset - known.tick_offset) > 3 * NS_PER_TICK)
        namespace_offset += known.wall_offset - wall_offset;
    known = (struct clock_reference){wall_offset, tick_offset};
}

void clock_prepare(const struct clock_reference *reference)
{
    lock_take(&lock);
    if (!is_prepared) {
        char name[8];

        file_read_text("/sys/devices/system/clocksource/clocksource0/current_clocksource", name, sizeof name);
        store_relaxed(kernel_uses_tsc, !strcmp(name, "tsc\n"));
        known = *reference;
        find_namespace_offset(read_wall_offset());
        is_prepared = true;
    }
    lock_release(&lock);
}

void clock_after_fork(void)
{
    lock_release(&lock);
}

static never_inline void follow_namespace(struct clock *clock)
{
    int64_t wall_offset = read_wall_offset();

    if (likely(wall_offset == clock->wall_offset))
        return;
    lock_take(&lock);
    if (wall_offset != known.wall_offset)
        find_namespace_offset(wall_offset);
    clock->namespace_offset = namespace_offset;
    clock->wall_offset = wall_offset;
    lock_release(&lock);
}

static uint64_t leave_namespace(struct clock *clock, uint64_t own_time)
{
    if (own_time - clock->namespace_offset - clock->latest > QUICKEST_NAMESPACE_CHANGE_NS)
        follow_namespace(clock);
    return own_time - clock->namespace_offset;
}

#ifdef __x86_64__

static void measure_scale(struct clock *clock, uint64_t cycles, uint64_t now)
{
    uint64_t scale = 0;

    if (now - clock->base_ns < LONGEST_BASELINE_NS && cycles > clock->base_cycles)
        scale = ((now - clock->base_ns) << 32) / (cycles - clock->base_cycles);
    /* Two measurements must agree: the counter can jump, as when the machine sleeps. */
    clock->scale = (uint64_t)llabs((int64_t)(scale - clock->measured_scale)) < scale >> 13 ? scale : 0;
    clock->measured_scale = scale;
    clock->base_cycles = cycles;
    clock->base_ns = now;
}

uint64_t clock_read_exactly(struct clock *clock)
{
    if (!load_relaxed(kernel_uses_tsc))
        return leave_namespace(clock, clock_read(CLOCK_MONOTONIC));
    __builtin_ia32_lfence();
    uint64_t before = __builtin_ia32_rdtsc(), now = clock_read(CLOCK_MONOTONIC), took = __builtin_ia32_rdtsc() - before;

    now = leave_namespace(clock, now);
    clock->life = 0;
    /* A slow read does not say when in it the kernel looked. The measure of slow relaxes, in case the CPU has. */
    clock->quickest_read = clock->quickest_read ? SMALLER(clock->quickest_read + 1, took) : took;
    if (took > clock->quickest_read + clock->quickest_read / 4 || took > SLOWEST_READ)
        return now;
    clock->cycles = before + took / 2;
    clock->ns = now;
    if (now - clock->base_ns >= SHORTEST_BASELINE_NS)
        measure_scale(clock, clock->cycles, now);
    clock->life = clock->scale ? ((uint64_t)LIFE_NS << 32) / clock->scale : 0;
    return now;
}

#else

uint64_t clock_read_exactly(struct clock *clock)
{
    return leave_namespace(clock, clock_read(CLOCK_MONOTONIC));
}

#endif
