/* Read the recording's clock cheaply, in any time namespace.
 *
 * The vDSO waits for the CPU's pipeline to drain before it reads the time stamp counter (TSC). If the kernel's clock is
 * based on the TSC, we avoid that wait: for 50 us after a real read, we compute the time from that read and a plain
 * rdtsc. This costs half as much, and is right to within some tens of nanoseconds.
 */
#include "clock.h"

#include <stdlib.h>
#include <string.h>

#include "base/files.h"

#define LIFE_NS 50000
#define SLOWEST_READ 500             /* cycles */
#define SHORTEST_BASELINE_NS 2000000 /* The TSC's rate is measured over at least this time. */
#define LONGEST_BASELINE_NS 1000000000
#define QUICKEST_NAMESPACE_CHANGE_NS 1000
#define NS_PER_TICK 10000000             /* of times(2) */
#define FIRST_TIME_NAMESPACE 0xEFFFFFFAu /* PROC_TIME_INIT_INO */

static struct lock lock;
static bool is_prepared, kernel_uses_tsc;
static int64_t namespace_offset;
static struct clock_reference known; /* The same two differences, measured with this process's CLOCK_MONOTONIC. */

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

/* /proc shows the offsets of the namespace that new children get. They are ours only if that namespace is also our
 * own. */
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

/* Read the offset from /proc, or else work it out from two clocks that no namespace shifts. The wall clock is exact,
 * but someone may have set it. times(2) cannot be set, but is coarse. So times(2) tells whether the offset has changed,
 * and the wall clock tells by how much. */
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

/* Convert a time of this process's namespace to the recording's clock. */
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
    /* Use the scale only if two measurements agree, because the TSC can jump, for example when the machine sleeps. */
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
    /* After a slow read we do not know at which moment the kernel read the TSC, so we do not extrapolate from it. Our
     * idea of a quick read grows by one cycle each time, in case the CPU has slowed down. */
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
