"""Record a Python and a C program for a long time, and check for leaks and for missing events.

One long session records both domains, with stacks and samples, and rotates. Short sessions come and go
beside it.

Usage, as root: stress.py [SECONDS]
"""

from __future__ import annotations

import itertools
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from stress_program import BAD_FD

import pmutrace

from harness import PMUTRACE

HERE = Path(__file__).parent
# Growth is measured over the second half of the run. In the first half, samples keep finding functions and
# libraries that are new to the recorder, and it reads their names.
MAX_GROWTH_KIB = 4 * 1024
# A program opens a stream for each thread that writes at the same time, and the recorder opens each library
# that appears in a stack. So a few more are normal. A leak of one for each rotation or session is far more.
MAX_GROWTH_DESCRIPTORS = 8
ROTATIONS = 30
WORKERS = {"python_worker", "native_worker"}
# For each kind of event that the programs count: its folder in a chunk, and its names.
KINDS = {
    "user": ("ust", "*"),
    "syscalls": ("kernel/channel0", "syscall_entry_*"),
    "stacks": ("kernel/stacks", "syscall_entry_*"),
}


class Usage(NamedTuple):
    private_kib: int
    descriptors: int


def command(line: str, *more: object) -> str:
    words = [PMUTRACE, *line.split(), *map(str, more)]
    done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        sys.exit(f"pmutrace {line} failed:\n{done.stdout}")
    return done.stdout


def usage(pid: int) -> Usage:
    """The least that a process uses in a few looks, since its workers come and go."""
    looks = []
    for _ in range(20):
        status = Path(f"/proc/{pid}/status").read_text()
        looks.append((int(re.search(r"RssAnon:\s*(\d+)", status)[1]), len(os.listdir(f"/proc/{pid}/fd"))))
        time.sleep(0.01)
    return Usage(*map(min, zip(*looks, strict=True)))


def build_native(scratch: Path) -> Path:
    program, flags = scratch / "native", command("config --cflags").split()
    source = HERE / "stress_program.c"
    subprocess.run(
        ["cc", "-O2", "-Wall", "-Wextra", *flags, source, "-o", program, "-llttng-ust"], check=True
    )
    return program


def start_long_session(output: Path, pids: str, seconds: float) -> None:
    command("create long --output", output)
    command("enable-event -u stress:*,lttng_ust_tracef:*")
    command("add-context -u -t vtid -t perf:thread:page-faults -t perf:thread:task-clock")
    command("enable-event -k --syscall close_range --filter", f"fd == {BAD_FD}")
    command("add-context -k -t tid -t perf:cpu:page-faults")
    command("enable-channel -k stacks")
    command("enable-event -k -c stacks --syscall fchdir --filter", f"fd == {BAD_FD}")
    command("enable-event -k -c stacks cpu-clock/freq=499/")
    command("add-context -k -c stacks -t stack")
    command("track -k --pid", pids)
    command("enable-rotation --timer", f"{round(1000 * seconds / ROTATIONS)}ms")
    command("start")


def run_short_session(number: int, scratch: Path, pids: str) -> None:
    """Every second one is a snapshot session."""
    is_snapshot = number % 2 == 1
    with tempfile.TemporaryDirectory(dir=scratch) as output:
        command("create brief --snapshot --output" if is_snapshot else "create brief --output", output)
        command("enable-event -u stress:*,lttng_ust_tracef:*")
        command("add-context -u -t vtid -t perf:thread:context-switches")
        command("enable-event -k sched_switch")
        command("track -k --pid", pids)
        command("start")
        time.sleep(0.3)
        command("snapshot record" if is_snapshot else "stop")
        command("destroy")
        subprocess.run(["babeltrace2", "--output-format=dummy", output], check=True)


def check_growth(first: dict[str, Usage], last: dict[str, Usage]) -> list[str]:
    faults = []
    for name, before in first.items():
        after = last[name]
        print(f"{name}: from {before} to {after}")
        if after.private_kib > before.private_kib + MAX_GROWTH_KIB:
            faults.append(f"the {name}'s memory grew")
        if after.descriptors > before.descriptors + MAX_GROWTH_DESCRIPTORS:
            faults.append(f"the {name} has more descriptors")
    return faults


def check_counts(chunks: list[Path], emitted: Counter[str]) -> list[str]:
    """Each chunk is opened alone, since a user may have moved or deleted the others."""
    faults = []
    for kind, (folder, names) in KINDS.items():
        written = lost = 0
        for chunk in chunks:
            if any((chunk / folder).rglob("metadata")):
                trace = pmutrace.open_trace(chunk / folder)
                written += sum(1 for _ in trace.events(names))
                lost += trace.lost_events
                if trace.damage:
                    faults.append(f"{chunk.name}/{folder} is damaged")
        print(f"{kind}: {written} written + {lost} lost, {emitted[kind]} emitted")
        if written + lost != emitted[kind]:
            faults.append(f"events of the kind '{kind}' are unaccounted for")
    return faults


def check_stacks(chunks: list[Path]) -> list[str]:
    """Workers made these system calls, so each stack must name a worker or be marked as incomplete."""
    stacks = Counter()
    for chunk in chunks:
        for event in pmutrace.open_trace(chunk / "kernel/stacks").events("syscall_entry_*"):
            names = {frame["name"] for frame in event.stack}
            if names & WORKERS:
                stacks["right"] += 1
            elif names & {"[cut]", "[broken]"}:
                stacks["marked"] += 1
            else:
                stacks["wrong"] += 1
    samples = sum(1 for chunk in chunks for _ in pmutrace.open_trace(chunk / "kernel/stacks-samples"))
    print(f"stacks on system calls: {dict(stacks)}; {samples} samples")
    if stacks["wrong"] or stacks["marked"] > stacks["right"] / 100 or not samples:
        return ["stacks are wrong or missing"]
    return []


def stress(seconds: float, scratch: Path) -> list[str]:
    """Returns what went wrong."""
    commands = {
        "Python program": [sys.executable, HERE / "stress_program.py"],
        "C program": [PMUTRACE, "run", build_native(scratch)],
    }
    with ExitStack() as running:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        programs = {name: running.enter_context(subprocess.Popen(c, **pipes)) for name, c in commands.items()}
        watched = {name: program.pid for name, program in programs.items()}
        pids = ",".join(map(str, watched.values()))
        start_long_session(scratch / "long", pids, seconds)
        for program in programs.values():
            print(file=program.stdin, flush=True)
            program.stdout.readline()
        watched["recorder"] = int(re.search(r"recorder: pid (\d+)", command("status"))[1])
        began, first = time.monotonic(), {}
        for sessions in itertools.count(1):
            run_short_session(sessions, scratch, pids)
            if first and time.monotonic() > began + seconds:
                break
            if not first and time.monotonic() > began + seconds / 2:
                first = {name: usage(pid) for name, pid in watched.items()}
        last = {name: usage(pid) for name, pid in watched.items()}
        emitted = sum((Counter(json.loads(p.communicate()[0])) for p in programs.values()), Counter())
    command("destroy long")
    chunks = sorted((scratch / "long/archives").iterdir())
    print(f"{seconds:g} s, {sessions} short sessions, {len(chunks)} chunks")
    return check_growth(first, last) + check_counts(chunks, emitted) + check_stacks(chunks)


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="pmutrace-stress-") as scratch:
        os.environ["PMUTRACE_HOME"] = f"{scratch}/home"
        try:
            faults = stress(float(sys.argv[1]) if sys.argv[1:] else 600, Path(scratch))
        finally:
            command("destroy --all")
    sys.exit("; ".join(faults) or 0)


if __name__ == "__main__":
    main()
