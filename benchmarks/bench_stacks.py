"""Mixed stacks by BPF, beside `py-spy --native`: the profiler's CPU for a sample, and its memory."""

from __future__ import annotations

import json
import os
import re
import resource
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from bench_report import peak_memory

from harness import PMUTRACE, Row, Unavailable

RATE = "1000"
SECONDS = 1, 5  # The difference of two runs leaves out the start and the end.
CALLS = 3000
# It runs a statement 30 frames deep, and prints the CPU time of that and of the whole process.
PROGRAM = """
import os, sys, time
for depth in range(28):
    exec(f"def f{depth}(): f{depth + 1}()")
exec(f"def f28():\\n    {sys.argv[1]}")
began = time.process_time()
f0()
print("used", time.process_time() - began, time.process_time())
"""


def program(statement: str) -> list[str]:
    return [sys.executable, "-IS", "-c", PROGRAM, statement]


def busy(seconds: int) -> list[str]:
    return program(f"while time.process_time() < {seconds}: sum(range(20000))")


def measure(*command: str | Path) -> tuple[float, float, str]:
    """The profiler's own CPU seconds, those of the program's statement, and all output."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    total = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    statement, process = map(float, output.partition("used")[2].split()[:2])
    return total - process, statement, output


def for_each_sample(runs: list[tuple[float, int]]) -> float:
    (short, few), (long, many) = runs
    return (long - short) / (many - few) * 1e6


def our_run(trace: Path, seconds: int) -> tuple[float, int]:
    record = [PMUTRACE, "record", "-o", trace, "-g", "-e", "cpu-clock", "-F", RATE]
    own = measure(*record, "--", *busy(seconds))[0]
    return own, json.loads(subprocess.check_output([PMUTRACE, "report", trace, "--json"]))["events"]


def their_run(spy: str, path: Path, seconds: int) -> tuple[float, int]:
    """py-spy does not always wait for a command, so it attaches to a program that we start."""
    with subprocess.Popen(busy(seconds), stdout=subprocess.DEVNULL) as target:
        command = [spy, "record", "--native", "-r", RATE, "-f", "raw", "-o", path, "-p", str(target.pid)]
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        output = subprocess.run(["sh", "-c", 'sleep 0.3; exec "$@"', "sh", *command], capture_output=True)
        own = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return own, int(re.findall(rb"Samples: (\d+)", output.stdout)[0])


def in_the_program(scratch: Path) -> float:
    """The µs that a capture adds to the thread's time: a system call with a stack, minus one without."""
    calls = program(f"for _ in range({CALLS}): os.getpgid(0)")
    record = [PMUTRACE, "record", "-m", "128M", "-t", "pid", "-e", "syscall_entry_getpgid", "-o"]
    plain = measure(*record, scratch / "plain", "--", *calls)[1]
    return (measure(*record, scratch / "stacks", "-t", "stack", "--", *calls)[1] - plain) / CALLS * 1e6


def recorder_memory(trace: Path, options: list[str], seconds: int) -> float:
    command = program(f"while time.process_time() < {seconds}: sum(range(9000)); time.sleep(1e-5)")
    return peak_memory([PMUTRACE, "record", "-q", *options, "-o", trace, "--", *command])


def rows(scratch: Path) -> Iterator[Row]:
    spy = shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    if os.geteuid() or not spy:
        raise Unavailable("needs root and py-spy")
    recorder = for_each_sample([our_run(scratch / f"ours{seconds}", seconds) for seconds in SECONDS])
    theirs = for_each_sample([their_run(spy, scratch / "theirs", seconds) for seconds in SECONDS])
    work, peer = "A sample 30 Python frames deep", "`py-spy --native`"
    yield Row(f"{work}: the recorder's CPU", peer, recorder, theirs, "µs", 0.1, 0.03)
    yield Row(
        f"{work}: with BPF's time too", peer, recorder + in_the_program(scratch), theirs, "µs", 0.1, 0.03
    )
    sources = {"samples": ["-g", "-e", "cpu-clock"], "waits": ["--off-cpu"]}
    for name, options in sources.items():
        short, long = (recorder_memory(scratch / f"{name}{seconds}", options, seconds) for seconds in (1, 10))
        yield Row(
            f"The recorder's peak memory for {name} by BPF, after 10 s", "after 1 s", long, short, "MiB", 1.1
        )
