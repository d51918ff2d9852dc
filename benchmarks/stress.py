"""Run both domains together, with threads, forks and sessions that come and go, and check that nothing leaks.

Usage, as root: stress.py [SECONDS]
"""

from __future__ import annotations

import itertools
import json
import mmap
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pmutrace

from harness import PMUTRACE

BAD_FD = 987  # Closing it makes a system call that the kernel domain can tell from all others.
EVENTS_A_WORKER = 200
MAX_GROWTH_KIB = 8 * 1024


def workload() -> None:
    """Emit from new threads and children until standard input ends, then print each domain's total."""
    tick = pmutrace.tracepoint("stress:tick", n=int, text=str)
    done = threading.Event()
    threading.Thread(target=lambda: (sys.stdin.read(), done.set())).start()

    def work(with_syscalls: bool) -> None:
        with pmutrace.span("stress:work"), mmap.mmap(-1, 1 << 16) as memory:
            for n in range(EVENTS_A_WORKER):
                memory[n * 256] = 1
                tick(n, "x" * (n % 50))
                if with_syscalls:
                    os.closerange(BAD_FD, BAD_FD + 1)

    threads = children = 0
    sys.stdout.write("ready\n")
    sys.stdout.flush()
    while not done.wait(0.005):
        batch = [threading.Thread(target=work, args=(True,)) for _ in range(4)]
        for thread in batch:
            thread.start()
        if threads % 80 == 0:
            if (child := os.fork()) == 0:
                work(False)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            children += 1
        for thread in batch:
            thread.join()
        threads += len(batch)
    print(
        json.dumps(
            {"user": (threads + children) * (EVENTS_A_WORKER + 2), "kernel": threads * EVENTS_A_WORKER}
        )
    )


def command(line: str, *more: object) -> str:
    words = [PMUTRACE, *line.split(), *map(str, more)]
    return subprocess.run(
        words, check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def usage(pid: int) -> tuple[int, int]:
    """The least private memory, in KiB, and the fewest descriptors in a few looks: workers come and go."""
    looks = []
    for _ in range(20):
        status = Path(f"/proc/{pid}/status").read_text()
        looks.append((int(re.search(r"RssAnon:\s*(\d+)", status)[1]), len(os.listdir(f"/proc/{pid}/fd"))))
        time.sleep(0.01)
    memory, descriptors = zip(*looks, strict=True)
    return min(memory), min(descriptors)


def come_and_go(number: int, scratch: Path, pid: int) -> None:
    """One short session beside the long one. Every other is a snapshot session."""
    with tempfile.TemporaryDirectory(dir=scratch) as output:
        command("create brief --output", output, *["--snapshot"] * (number % 2))
        command("enable-event -u stress:*")
        command("add-context -u -t vtid -t perf:thread:context-switches")
        command("enable-event -k sched_switch")
        command("track -k --pid", pid)
        command("start")
        time.sleep(0.3)
        command("snapshot record" if number % 2 else "stop")
        command("destroy")
        subprocess.run(["babeltrace2", "--output-format=dummy", output], check=True)


def stress(seconds: float, scratch: Path) -> list[str]:
    """Returns what went wrong."""
    command("create long --output", scratch / "long")
    command("enable-event -u stress:*")
    command("add-context -u -t vtid -t perf:thread:page-faults -t perf:thread:task-clock")
    command("enable-event -k --syscall close_range --filter", f"fd == {BAD_FD}")
    command("add-context -k -t tid -t perf:cpu:page-faults")
    command("track -k --pid", os.getpid())
    command("start")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, __file__, "--workload"], text=True, **pipes) as program:
        command("track -k --pid", program.pid)
        print(file=program.stdin, flush=True)
        program.stdout.readline()
        watched = {"program": program.pid, "recorder": int(re.search(r"pid (\d+)\n", command("status"))[1])}
        end, first = time.monotonic() + seconds, {}
        for sessions in itertools.count(1):
            come_and_go(sessions, scratch, program.pid)
            if sessions == 2:
                first = {name: usage(pid) for name, pid in watched.items()}
            if sessions > 2 and time.monotonic() > end:
                break
        last = {name: usage(pid) for name, pid in watched.items()}
        emitted = json.loads(program.communicate()[0])
    command("destroy long")
    print(f"{sessions} sessions came and went in {seconds:g} s")
    faults = []
    for name in watched:
        print(f"{name}: (KiB, descriptors) went from {first[name]} to {last[name]}")
        if last[name][0] > first[name][0] + MAX_GROWTH_KIB or last[name][1] > first[name][1]:
            faults.append(f"the {name} grew")
    for domain, folder, names in (("user", "ust", "*"), ("kernel", "kernel", "syscall_entry_*")):
        trace = pmutrace.open_trace(scratch / "long" / folder)
        written, lost = sum(1 for _ in trace.events(names)), trace.lost_events
        print(f"{domain}: {written} written + {lost} lost, {emitted[domain]} emitted")
        if written + lost != emitted[domain] or trace.damage:
            faults.append(f"{domain} events are unaccounted for")
    return faults


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="pmutrace-stress-") as scratch:
        os.environ["PMUTRACE_HOME"] = f"{scratch}/home"
        try:
            faults = stress(float(sys.argv[1]) if sys.argv[1:] else 600, Path(scratch))
        finally:
            command("destroy --all")
    sys.exit("; ".join(faults) or 0)


if __name__ == "__main__":
    if sys.argv[1:] == ["--workload"]:
        sys.stdin.readline()
        workload()
    else:
        main()
