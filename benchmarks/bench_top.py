"""The CPU that `top` takes at its default rate, while it watches one busy Python program."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from harness import PMUTRACE, Row

SETTLE_SECONDS, MEASURED_SECONDS = 6, 10
WORK = """
import json, re
def encode(n): return json.dumps([{"id": i, "name": str(i)} for i in range(n)])
def search(text): return len(re.findall(r"[0-9]+", text))
while True:
    search(encode(500))
    sorted(json.loads(encode(200)), key=lambda row: row["name"])
"""


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime(~pid << 3 | 2)  # The kernel's clock id for a whole process's CPU time.


def shares(command: list[str]) -> tuple[float, float]:
    """The percent of a core that `top` takes after its start-up, and the percent that the watched program
    gets.
    """
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdin": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", WORK]) as work,
        subprocess.Popen([*command, "-p", str(work.pid)], **quiet) as top,
    ):
        try:
            time.sleep(SETTLE_SECONDS)
            before = cpu_seconds(top.pid), cpu_seconds(work.pid)
            time.sleep(MEASURED_SECONDS)
            spent = cpu_seconds(top.pid) - before[0], cpu_seconds(work.pid) - before[1]
            if top.poll() is not None:
                raise RuntimeError(f"{command} ended early")
            return 100 * spent[0] / MEASURED_SECONDS, 100 * spent[1] / MEASURED_SECONDS
        finally:
            top.terminate()
            work.kill()


def rows(scratch: Path) -> Iterator[Row]:
    ours, program = shares([PMUTRACE, "top"])
    peer = "one core"
    if shutil.which("perf") and os.geteuid() == 0:
        perf, _ = shares(["unshare", "-m", "perf", "top", "--stdio"])
        peer += f"; `perf top`, with no stacks, takes {perf:.1f}%"
    yield Row(f"`top -p` of a program that has {program:.0f}% of a core", peer, ours, 100, "%", 0.03)
