"""Compare samples with unwound stacks to `perf record --call-graph dwarf`: CPU time, bytes and memory."""

from __future__ import annotations

import importlib.util
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench_report import peak_memory

from harness import PMUTRACE, Row, Unavailable

SECONDS = 10
SERVICE = [sys.executable, str(Path(__file__).parents[1] / "tests" / "stacks" / "service.py")]
SAMPLING = ["-e", "cpu-clock", "-F", "4000", "--call-graph", "dwarf"]


def cpu_and_output(*command: str | Path) -> tuple[float, str]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL, text=True, errors="replace")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, output


def profile(record: list[str], report: list[str], path: Path) -> tuple[float, float]:
    """Record and report. Returns the CPU seconds of the tool without the program, and the MB written."""
    recording, program = cpu_and_output(*record, *SAMPLING, "-o", path, "--", *SERVICE, str(SECONDS))
    reporting, _ = cpu_and_output(*report, path)
    size = sum(each.stat().st_size for each in (path, *path.rglob("*")) if each.is_file())
    return recording - float(program) + reporting, size / 1e6


def rows(scratch: Path) -> Iterator[Row]:
    if not (shutil.which("perf") and importlib.util.find_spec("numpy")):
        raise Unavailable("needs perf and numpy")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    ours = profile([PMUTRACE, "record"], [PMUTRACE, "report"], scratch / "trace")
    _, summary = cpu_and_output(PMUTRACE, "report", scratch / "trace", "--json")
    assert json.loads(summary)["events"] > 3000 * SECONDS
    # Without --no-inline, perf asks addr2line for each address, which takes many times as long.
    report = ["perf", "report", "--stdio", "--no-inline", "-i"]
    theirs = profile(["perf", "record", "-N"], report, scratch / "perf.data")
    work, peer = "Record and report of unwound stacks", "`perf record --call-graph dwarf`, `perf report`"
    yield Row(f"{work}: CPU", peer, ours[0], theirs[0], "s", 0.3)
    yield Row(f"{work}: bytes", peer, ours[1], theirs[1], "MB", 0.1)
    short, long = (
        peak_memory([PMUTRACE, "record", *SAMPLING, "-o", scratch / str(seconds), *SERVICE, str(seconds)])
        for seconds in (2, 20)
    )
    yield Row("The sampler's peak memory after 20 s", "after 2 s", long, short, "MiB", 1.1)
