"""`report` and `view` of a perf.data file with call chains, beside perf's own, in CPU time."""

from __future__ import annotations

import json
import resource
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench_report import peak_memory

from harness import PMUTRACE, Row, Unavailable, medians, wall_time

SAMPLES = 1_000_000
WORKLOAD = Path(__file__).parents[1] / "tests" / "perfdata" / "workload.c"


def record(program: Path, samples: int) -> Path:
    """Each page fault is a sample, with about 12 frames."""
    path = program.with_name(f"{samples}.data")
    wall_time(
        [
            "perf",
            "record",
            "-N",
            "-g",
            "-e",
            "page-faults",
            "-c",
            "1",
            "-m",
            "8M",
            "-o",
            path,
            program,
            str(samples),
        ]
    )
    answer = json.loads(subprocess.check_output([PMUTRACE, "report", path, "--json"]))
    assert answer["events"] > samples * 0.9
    return path


def cpu_time(command: list[str | Path]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    wall_time(command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def rows(scratch: Path) -> Iterator[Row]:
    if not (shutil.which("perf") and shutil.which("gcc")):
        raise Unavailable("needs perf and gcc")
    program = scratch / "workload"
    wall_time(["gcc", "-O2", "-fno-omit-frame-pointer", "-o", program, WORKLOAD])
    path = record(program, SAMPLES)
    for peer, ours in (("report --stdio", ["report"]), ("script", ["view", "view --json"])):
        commands = [["perf", *peer.split(), "-i", path], *([PMUTRACE, *each.split(), path] for each in ours)]
        theirs, *times = medians(*(partial(cpu_time, command) for command in commands), rounds=3)
        for name, time in zip(ours, times, strict=True):
            target = 0.5 if name == "report" else 0.33
            yield Row(
                f"`{name}`, a million samples in perf.data", f"`perf {peer}`", time, theirs, "s", target
            )
    small, large = (peak_memory([PMUTRACE, "report", each]) for each in (path, record(program, 10 * SAMPLES)))
    yield Row(
        "`report`, ten million samples in perf.data: peak memory", "a million", large, small, "MiB", 1.2
    )
