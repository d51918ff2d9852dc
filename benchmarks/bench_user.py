"""What a Python event costs, beside LTTng-UST from C, an empty function and viztracer.

Times are the CPU time of the traced thread, including its system calls. LTTng writes its trace in a consumer
daemon, whose time is not counted. Forks and threads are timed by the wall clock, because their work is in
more than one thread.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import resource
import shutil
import statistics
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PMUTRACE, Row, Unavailable, medians

COUNTERS = ["perf:thread:page-fault", "perf:thread:task-clock", "perf:thread:context-switches"]
WITH_COUNTERS = [word for counter in COUNTERS for word in ("-t", counter)]

PROVIDER = """
#undef LTTNG_UST_TRACEPOINT_PROVIDER
#define LTTNG_UST_TRACEPOINT_PROVIDER bench
#undef LTTNG_UST_TRACEPOINT_INCLUDE
#define LTTNG_UST_TRACEPOINT_INCLUDE "./provider.h"
#if !defined(PROVIDER_H) || defined(LTTNG_UST_TRACEPOINT_HEADER_MULTI_READ)
#define PROVIDER_H
#include <lttng/tracepoint.h>
LTTNG_UST_TRACEPOINT_EVENT(bench, tick, LTTNG_UST_TP_ARGS(long, n),
    LTTNG_UST_TP_FIELDS(lttng_ust_field_integer(long, n, n)))
#endif
#include <lttng/tracepoint-event.h>
"""
TICKS_IN_C = r"""
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "provider.h"
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
    long count = atol(argv[1]);
    if (!lttng_ust_tracepoint_enabled(bench, tick))
        return 1;
    lttng_ust_tracepoint(bench, tick, 0);
    double start = now();
    for (long n = 0; n < count; n++)
        lttng_ust_tracepoint(bench, tick, n);
    printf("%f\n", (now() - start) / count);
}
"""
# Each iteration makes ten calls, so that the loop's own time is a small part. That time is not subtracted.
TICKS = """
import sys, time, pmutrace
def empty(n): pass
def run(tick, count):
    tick(1)
    start = time.thread_time_ns()
    for n in range(1, count // 10 + 1):
        tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n)
    return (time.thread_time_ns() - start) / count
tick = empty if "empty" in sys.argv else pmutrace.tracepoint("bench:tick", n=int)
print(run(tick, int(sys.argv[1])))
if "memory" in sys.argv:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
CALL_COUNT = 500_000
CALLS = f"""
import time
def leaf(n):
    return n + 1
def main():
    start = time.thread_time_ns()
    for n in range({CALL_COUNT}):
        leaf(n)
    print("ns", (time.thread_time_ns() - start) / {CALL_COUNT})
main()
"""
FORKS = """
import os, time, pmutrace
tick = pmutrace.tracepoint("bench:tick", n=int)
tick(0)
start = time.perf_counter()
for n in range(300):
    if not os.fork():
        tick(n)
        os._exit(0)
    os.wait()
print((time.perf_counter() - start) / 300 * 1e6)
"""
# The first event is not timed. It joins the recording, which would add more to the run with fewer kinds.
KINDS = """
import sys, time, pmutrace
count = int(sys.argv[1])
pmutrace.tracepoint("bench:first", n=int)(0)
start = time.thread_time_ns()
for n in range(count):
    pmutrace.tracepoint(f"bench:kind{n}", n=int, text=str)(n, "text")
print((time.thread_time_ns() - start) / count / 1e3)
"""
THREADS = """
import sys, threading, time, pmutrace
count, tick = int(sys.argv[1]), pmutrace.tracepoint("bench:tick", n=int)
ready = threading.Barrier(count + 1)
def run(tick):
    tick(0)
    ready.wait()
    for n in range(200_000):
        tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n); tick(n)
threads = [threading.Thread(target=run, args=[tick]) for _ in range(count)]
for thread in threads:
    thread.start()
ready.wait()
start = time.perf_counter()
for thread in threads:
    thread.join()
assert not sys._is_gil_enabled()
print(count * 2 / (time.perf_counter() - start))
"""


def output_of(*command: object, **options: object) -> str:
    return subprocess.run([*map(str, command)], check=True, capture_output=True, text=True, **options).stdout


def recorded(scratch: Path, *arguments: object) -> str:
    """A command's output under `record`, which must lose nothing."""
    shutil.rmtree(scratch / "trace", ignore_errors=True)
    command = [PMUTRACE, "record", "-o", scratch / "trace", *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    assert " 0 lost" in done.stderr and " 0 events" not in done.stderr, done.stderr
    return done.stdout


@contextlib.contextmanager
def lttng_daemon(scratch: Path) -> Iterator[dict[str, str]]:
    """The environment in which to reach a session daemon of our own."""
    if not shutil.which("lttng-sessiond"):
        raise Unavailable("needs lttng-tools and liblttng-ust-dev")
    environment = {**os.environ, "LTTNG_HOME": str(scratch)}
    ask = ["lttng", "--no-sessiond", "list"]
    if subprocess.run(ask, env=environment, capture_output=True).returncode == 0:
        raise Unavailable("root's lttng-sessiond is running already; run the benchmark as another user")
    daemon = subprocess.Popen(["lttng-sessiond", "--no-kernel", "--quiet"], env=environment)
    try:
        while subprocess.run(ask, env=environment, capture_output=True).returncode != 0:
            if daemon.poll() is not None:
                raise Unavailable("lttng-sessiond did not start")
            time.sleep(0.05)
        yield environment
    finally:
        daemon.terminate()
        daemon.wait()


def lttng_tick(scratch: Path, environment: dict[str, str], contexts: list[str], count: int) -> float:
    def lttng(*arguments: object) -> None:
        output_of("lttng", "--no-sessiond", *arguments, env=environment)

    lttng("create", "bench", "--output", scratch / "lttng")
    try:
        # Make room for every event, because a discarded event would cost less than a written one.
        lttng("enable-channel", "-u", "--subbuf-size", "4M", "--num-subbuf", "8", "ticks")
        lttng("enable-event", "-u", "-c", "ticks", "bench:tick")
        if contexts:
            lttng("add-context", "-u", *contexts)
        lttng("start")
        return float(output_of(scratch / "ticks", count, env=environment))
    finally:
        lttng("destroy")
        shutil.rmtree(scratch / "lttng", ignore_errors=True)


def tracepoint_rows(scratch: Path) -> Iterator[Row]:
    with lttng_daemon(scratch) as environment:
        (scratch / "provider.h").write_text(PROVIDER)
        (scratch / "ticks.c").write_text(TICKS_IN_C)
        output_of("cc", "-O2", "-I.", "-o", "ticks", "ticks.c", "-llttng-ust", "-ldl", cwd=scratch)
        ticks = ["--", sys.executable, "-c", TICKS, 2_000_000]
        ours, peer = medians(
            lambda: float(recorded(scratch, *WITH_COUNTERS, *ticks)),
            lambda: lttng_tick(scratch, environment, WITH_COUNTERS, 100_000),
        )
        yield Row("Python event, three software counters", "LTTng-UST from C", ours, peer, "ns", 0.1, 0.03)
        # With no -t, record would pick counters.
        ours, peer = medians(
            lambda: float(recorded(scratch, "-t", "vtid", *ticks)),
            lambda: lttng_tick(scratch, environment, ["-t", "vtid"], 2_000_000),
        )
        yield Row("Python event, no counters", "LTTng-UST from C", ours, peer, "ns", 0.7, 0.5)


def idle_rows(scratch: Path) -> Iterator[Row]:
    ticks = [sys.executable, "-c", TICKS]
    ours, peer = medians(
        lambda: float(output_of(*ticks, 5_000_000)), lambda: float(output_of(*ticks, 5_000_000, "empty"))
    )
    yield Row("Disabled tracepoint", "An empty Python function", ours, peer, "ns", 1.0)
    few, many = (
        int(recorded(scratch, *WITH_COUNTERS, "--", *ticks, count, "memory").split()[1]) / 1024
        for count in (1_000_000, 10_000_000)
    )
    yield Row("Peak memory, 10 million events", "1 million events", many, few, "MiB", round(1 + 16 / few, 2))


def call_rows(scratch: Path) -> Iterator[Row]:
    if not importlib.util.find_spec("viztracer"):
        raise Unavailable("needs viztracer")
    script = scratch / "calls.py"
    script.write_text(CALLS)
    viztracer = [sys.executable, "-m", "viztracer", "--quiet", "-o", scratch / "calls.json", script]
    running: dict[str, list[float]] = {"bare": [], "ours": [], "peer": []}

    def whole(name: str, *command: object) -> float:
        """The CPU time of all the command's processes, from start to exit."""
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        text = recorded(scratch, *command) if name == "ours" else output_of(*command)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        running[name].append(float(text.split("ns ")[1].split()[0]))
        return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e9 / CALL_COUNT

    bare, ours, peer = medians(
        lambda: whole("bare", sys.executable, script),
        lambda: whole("ours", "--calls", *WITH_COUNTERS, "--", sys.executable, script),
        lambda: whole("peer", *viztracer),
        rounds=15,
    )
    work, peer_name = "`--calls` with three counters: added per call", "viztracer, no counters"
    yield Row(f"{work}, saving included", peer_name, ours - bare, peer - bare, "ns", 0.1)
    bare, ours, peer = map(statistics.median, running.values())
    yield Row(f"{work}, while running", peer_name, ours - bare, peer - bare, "ns", 0.7)


def scaling_rows(scratch: Path) -> Iterator[Row]:
    def traced(source: str, *arguments: object) -> float:
        return float(recorded(scratch, *WITH_COUNTERS, "--", sys.executable, "-c", source, *arguments))

    ours, peer = medians(lambda: traced(FORKS), lambda: float(output_of(sys.executable, "-c", FORKS)))
    yield Row("Fork, one event and exit, three counters", "Untraced", ours, peer, "µs", 1.5)
    many, few = medians(lambda: traced(KINDS, 4000), lambda: traced(KINDS, 400))
    yield Row("Declaring and hitting 4,000 kinds of event, per kind", "400 kinds", many, few, "µs", 1.5)
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        two, one = medians(lambda: traced(THREADS, 2), lambda: traced(THREADS, 1))
        yield Row("Events in two threads, no GIL", "One thread", two, one, "M/s", 1.5, higher_is_better=True)


def rows(scratch: Path) -> Iterator[Row]:
    yield from idle_rows(scratch)
    yield from scaling_rows(scratch)
    yield from tracepoint_rows(scratch)
    yield from call_rows(scratch)
