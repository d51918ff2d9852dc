"""Kernel events with two counters each, beside ``perf record`` with the same two."""

from __future__ import annotations

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import PMUTRACE, Row, Unavailable, wall_time

COUNTERS = ("cpu-clock", "page-faults")
SYSCALL = "syscalls:sys_enter_getppid"
SWITCH = "sched:sched_switch"
# The machine's speed drifts by more than an event costs, so runs are short and are compared within a round.
CALLS, ROUND_TRIPS, ROUNDS = 300_000, 40_000, 21
# perf mounts tracefs for everyone, unless it has a mount namespace of its own.
PERF_RECORD = ["unshare", "-m", "perf", "record", "-q", "--no-buildid-cache"]
DETACHING_SECONDS = 0.3

# Repeats a batch of `calls` system calls for `seconds`, and at least once. It prints as `perf bench` does.
LOOP = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(int argc, char **argv) {
    long calls = atol(argv[1]), made = 0;
    double start = now();
    do
        for (long i = 0; i < calls; i++, made++)
            getppid();
    while (now() - start < atof(argv[2]));
    printf("%f usecs/op\n%ld calls\n", (now() - start) * 1e6 / made, made);
}
"""


class Workload(NamedTuple):
    name: str
    tracepoint: str
    command: list[str]
    operations: int
    events_per_operation: int
    perf_scope: tuple[str, ...] = ()


def size_of(path: Path) -> int:
    return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def ours(output: Path, tracepoint: str) -> list[str]:
    # perf's samples say which thread they are from, so ours do too.
    contexts = [f"--type={name}" for name in ("tid", *(f"perf:cpu:{counter}" for counter in COUNTERS))]
    return [PMUTRACE, "record", "-o", str(output), "-e", tracepoint, *contexts, "--"]


def perfs(output: Path, workload: Workload) -> list[str]:
    # The same 8 MiB for each CPU as ours: with its default, perf drops events and so seems cheaper.
    group = f"{{{workload.tracepoint},{','.join(COUNTERS)}}}:S"
    return [*PERF_RECORD, "-m8M", "-o", str(output), "-e", group, *workload.perf_scope, "--"]


def per_event(workload: Workload, output: Path) -> Iterator[Row]:
    sizes: dict[str, float] = {}

    def nanoseconds(who: str, prefix: list[str]) -> float:
        remove(output)
        done = subprocess.run([*prefix, *workload.command], check=True, capture_output=True, text=True)
        sizes[who] = size_of(output) / (workload.operations * workload.events_per_operation)
        return float(re.search(r"([\d.]+) usecs/op", done.stdout)[1]) * 1e3 / workload.events_per_operation

    def after_detaching(who: str, prefix: list[str]) -> float:
        time.sleep(DETACHING_SECONDS)
        return nanoseconds(who, prefix)

    def added_in_one_round() -> tuple[float, float]:
        bare = after_detaching("bare", [])
        with_ours = nanoseconds("ours", ours(output, workload.tracepoint))
        return with_ours - bare, after_detaching("perf", perfs(output, workload)) - bare

    added = map(statistics.median, zip(*(added_in_one_round() for _ in range(ROUNDS)), strict=True))
    yield Row(f"Kernel event, time added: {workload.name}", "`perf record`", *added, "ns", 0.6, 0.35)
    yield Row(f"Kernel event, size: {workload.name}", "`perf record`", sizes["ours"], sizes["perf"], "B", 0.5)


def flood(loop: list[str], seconds: int, output: Path) -> tuple[int, int, float]:
    """The calls made, how many of them are not in the trace, and the recorder's peak memory in MiB."""
    remove(output)
    command = [*ours(output, SYSCALL), *loop, "10000", str(seconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        printed = process.stdout.read().replace(",", "")
        usage = os.wait4(process.pid, 0)[2]
    calls, written = (int(re.search(rf"(\d+) {word}", printed)[1]) for word in ("calls", "events written"))
    return calls, calls - (written - 1), usage.ru_maxrss / 1024  # One event is the state dump.


def start_to_exit(output: Path, *prefixes: list[str]) -> list[float]:
    def milliseconds(prefix: list[str]) -> float:
        remove(output)
        time.sleep(DETACHING_SECONDS)
        return wall_time([*prefix, "--", "true"]) * 1e3

    times = [[milliseconds(prefix) for prefix in prefixes] for _ in range(7)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def rows(scratch: Path) -> Iterator[Row]:
    if os.geteuid() != 0 or not (shutil.which("perf") and shutil.which("cc")):
        raise Unavailable("it needs root, perf and a C compiler")
    output, program = scratch / "output", scratch / "loop"
    subprocess.run(["cc", "-O2", "-x", "c", "-o", program, "-"], input=LOOP, text=True, check=True)
    cpu = str(max(os.sched_getaffinity(0)))
    pinned = ["taskset", "-c", cpu]
    loop = [*pinned, str(program)]
    pipe = [*pinned, "perf", "bench", "sched", "pipe", "-l", str(ROUND_TRIPS)]
    yield from per_event(Workload("system call loop", SYSCALL, [*loop, str(CALLS), "0"], CALLS, 1), output)
    # perf follows no child with a :S group, so it would see only half of the switches but for -C.
    switches = Workload("`perf bench sched pipe`", SWITCH, pipe, ROUND_TRIPS, 2, ("-C", cpu))
    yield from per_event(switches, output)

    record = [PMUTRACE, "record", "-o", str(output), "-e"]
    one, peer = start_to_exit(output, [*record, SWITCH], [*PERF_RECORD, "-o", str(output), "-e", SWITCH])
    yield Row(
        "`record -e sched:sched_switch -- true`, start to exit", "`perf record`", one, peer, "ms", 1, 0.5
    )
    every, single = start_to_exit(output, [*record, "syscalls:*"], [*record, "syscalls:sys_*_openat"])
    yield Row("The same with every system call", "one system call", every, single, "ms", 1.5)

    short_peak = flood(loop, 1, output)[2]
    calls, lost, long_peak = flood(loop, 10, output)
    yield Row("Lost in 10 s of system call flood", "all emitted", lost, calls, "events", 0)
    yield Row("Recorder's peak memory over 10 s", "over 1 s", long_peak, short_peak, "MiB", 1.05)
