"""The Perfetto export, from start to exit, beside babeltrace2 decoding the same trace into its dummy sink."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench_report import CONTEXTS, WORKLOAD

from harness import PMUTRACE, Row, Unavailable, medians, wall_time

EVENTS = 1_000_000
CALLS = f"def work(): pass\nfor _ in range({EVENTS // 2}): work()"
TRACEPOINTS = f"""
import pmutrace
done = pmutrace.tracepoint("web:done", route=str, size=int)
for size in range({EVENTS}): done("/cart", size)
"""
USER = [f"-t{context}" for context in CONTEXTS]
KERNEL = [
    "-e",
    "syscalls:sys_enter_getppid,syscalls:sys_exit_getppid,sched:sched_switch",
    "-tperf:cpu:page-faults",
]
# The options of `record`, and the program.
WORKLOADS = {
    "spans": (USER, WORKLOAD),
    "calls": ([*USER, "--calls"], CALLS),
    "tracepoints": (USER, TRACEPOINTS),
    "system calls": (KERNEL, f"import os\nfor _ in range({EVENTS // 2}): os.getppid()"),
}


def rows(scratch: Path) -> Iterator[Row]:
    if not shutil.which("babeltrace2"):
        raise Unavailable("needs babeltrace2")
    trace, output = scratch / "trace", scratch / "trace.pftrace"
    for name, (options, program) in WORKLOADS.items():
        if options is KERNEL and os.geteuid():
            raise Unavailable("kernel events need root")
        wall_time(
            [PMUTRACE, "record", "-o", trace, *options, "--", sys.executable, "-c", program, str(EVENTS)]
        )
        commands = (
            [PMUTRACE, "export", trace, "--format", "perfetto", "-o", output],
            ["babeltrace2", trace, "-o", "dummy"],
        )
        ours, peer = medians(*(partial(wall_time, command) for command in commands))
        assert output.stat().st_size > 20 * EVENTS
        yield Row(
            f"Perfetto export, 1 million events of {name}", "babeltrace2's dummy sink", ours, peer, "s", 1
        )
        shutil.rmtree(trace)
