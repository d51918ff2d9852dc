"""What a tracepoint of one unchanged LTTng-UST program costs, recorded by pmutrace and by LTTng.

Times are the CPU time of the traced thread. LTTng's consumer daemon, which does its writing, is not charged.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from bench_user import PROVIDER, TICKS_IN_C, WITH_COUNTERS, lttng_daemon, lttng_tick, output_of, recorded

from harness import PMUTRACE, Row, medians

COUNT = 2_000_000
# Each thread is pinned to a CPU of its own. The rate is all events divided by the slowest thread's CPU time.
THREADS_IN_C = r"""
#define _GNU_SOURCE
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "provider.h"
#include <pthread.h>
#include <sched.h>
#include <time.h>

static pthread_barrier_t barrier;
static long count;

static void *tick(void *cpu)
{
    struct timespec time;
    cpu_set_t cpus = {0};

    CPU_SET((long)cpu, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    pthread_barrier_wait(&barrier);
    for (long n = 0; n < count; n++)
        lttng_ust_tracepoint(bench, tick, n);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (void *)(time.tv_sec * 1000000000 + time.tv_nsec);
}

int main(int argc, char **argv)
{
    int thread_count = argc - 2;
    pthread_t threads[thread_count];
    void *ns, *longest = 0;

    count = atol(argv[1]);
    pthread_barrier_init(&barrier, NULL, thread_count);
    for (int i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, tick, (void *)atol(argv[2 + i]));
    for (int i = 0; i < thread_count; i++)
        if (!pthread_join(threads[i], &ns) && ns > longest)
            longest = ns;
    printf("%f\n", 1e3 * thread_count * count / (long)longest);
}
"""


def unselected(*command: object) -> float:
    """Run a command during a session whose only rule selects another tracepoint."""
    try:
        for words in ("create", "enable-event -u bench:other", "start"):
            output_of(PMUTRACE, *words.split())
        return float(output_of(PMUTRACE, "run", *command))
    finally:
        output_of(PMUTRACE, "destroy")


def rows(scratch: Path) -> Iterator[Row]:
    def ours(*arguments: object) -> float:
        return float(recorded(scratch, *arguments))

    ticks, plain = scratch / "ticks", ["-t", "vtid"]  # With no -t, record would pick counters.
    with lttng_daemon(scratch) as environment:
        (scratch / "provider.h").write_text(PROVIDER)
        for name, source in (("ticks", TICKS_IN_C), ("threads", THREADS_IN_C)):
            (scratch / f"{name}.c").write_text(source)
            output_of(
                "cc", "-O2", "-I.", "-o", name, f"{name}.c", "-llttng-ust", "-ldl", "-pthread", cwd=scratch
            )
        times = medians(
            lambda: ours(*WITH_COUNTERS, ticks, COUNT),
            lambda: lttng_tick(scratch, environment, WITH_COUNTERS, 100_000),
        )
        yield Row("C tracepoint, three software counters", "LTTng", *times, "ns", 0.03, 0.015)
        times = medians(
            lambda: ours(*plain, ticks, COUNT), lambda: lttng_tick(scratch, environment, plain, COUNT)
        )
        yield Row("C tracepoint, no counters", "LTTng", *times, "ns", 0.6, 0.4)
    times = medians(lambda: unselected(ticks, 5 * COUNT), lambda: ours(*plain, ticks, COUNT))
    yield Row("C tracepoint that no rule selects", "One that is recorded", *times, "ns", 0.15, 0.03)
    threads, cpus = [*plain, scratch / "threads", COUNT], sorted(os.sched_getaffinity(0))
    rates = medians(lambda: ours(*threads, cpus[0], cpus[-1]), lambda: ours(*threads, cpus[0]))
    yield Row("C tracepoints in two threads", "One thread", *rates, "M/s", 1.8, higher_is_better=True)
