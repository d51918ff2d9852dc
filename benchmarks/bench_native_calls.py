"""The cost of a call in a program that was built with -finstrument-functions, beside uftrace."""

from __future__ import annotations

import resource
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import PMUTRACE, Row, Unavailable, medians

CALLS = 3_000_000
COUNTERS = ("page-faults", "context-switches", "task-clock")
SOURCE = """
#include <stdlib.h>
__attribute__((noinline)) void step(void) { __asm__ volatile(""); }
int main(int count, char **words) { for (long left = atol(words[1]); left; left--) step(); }
"""


def _cpu_time(command: list[str | Path], output: Path) -> float:
    """The CPU time of the program and its recorder together."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(output)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def rows(scratch: Path) -> Iterator[Row]:
    if not shutil.which("uftrace"):
        raise Unavailable("uftrace is not installed")
    program, output = scratch / "program", scratch / "trace"
    build = ["cc", "-O2", "-finstrument-functions", "-x", "c", "-o", program, "-"]
    subprocess.run(build, input=SOURCE, text=True, check=True)

    def cost(*recorder: str | Path) -> float:
        many, one = (_cpu_time([*recorder, program, str(calls)], output) for calls in (CALLS, 1))
        return (many - one) / CALLS * 1e9

    contexts = [f"--type=perf:thread:{name}" for name in COUNTERS]
    ours, peer = medians(
        lambda: cost(PMUTRACE, "record", "-o", output, "--calls", *contexts),
        lambda: cost("uftrace", "record", "--no-libcall", "-d", output),
        rounds=3,
    )
    yield Row(
        "An instrumented call with three counters", "`uftrace record` with none", ours, peer, "ns", 1, 0.5
    )
