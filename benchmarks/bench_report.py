"""`pmutrace report`, from start to exit, beside babeltrace2 decoding the same trace into its dummy sink."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import PMUTRACE, Row, Unavailable, medians, wall_time

SIZES = {1_000_000: 11, 10_000_000: 3}  # events, and rounds
CONTEXTS = ["vtid", "perf:thread:page-faults", "perf:thread:task-clock", "perf:thread:context-switches"]
MEMORY_LIMIT = 200  # MiB

# A hundred names, three deep.
WORKLOAD = """
import sys
from pmutrace import span

routes = [f"route {n}" for n in range(97)]
for request in range(int(sys.argv[1]) // 8):
    with span(routes[request % 97]):
        with span("query"):
            with span("decode"):
                pass
        with span("reply"):
            pass
"""


def record(folder: Path, events: int) -> None:
    contexts = [f"-t{context}" for context in CONTEXTS]
    wall_time(
        [PMUTRACE, "record", "-o", folder, *contexts, "--", sys.executable, "-c", WORKLOAD, str(events)]
    )
    answer = json.loads(subprocess.check_output([PMUTRACE, "report", folder, "--json"]))
    assert sum(row["calls"] for row in answer["rows"]) == events // 2


def peak_memory(command: list[str | Path]) -> float:
    """In MiB. A child's peak starts from its parent's size, so a small process starts the command."""
    measure = (
        "import os, sys; print(os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)[2][2])"
    )
    return int(subprocess.check_output([sys.executable, "-c", measure, *command]).split()[-1]) / 1024


def rows(scratch: Path) -> Iterator[Row]:
    if not shutil.which("babeltrace2"):
        raise Unavailable("needs babeltrace2")
    for events, rounds in SIZES.items():
        record(trace := scratch / str(events), events)
        commands = [PMUTRACE, "report", trace], ["babeltrace2", trace, "-o", "dummy"]
        times = medians(*(partial(wall_time, command) for command in commands), rounds=rounds)
        ours, peer = (events / seconds / 1e6 for seconds in times)
        work = f"`report`, {events // 10**6} million events"
        yield Row(work, "babeltrace2's dummy sink", ours, peer, "M events/s", 5, higher_is_better=True)
        yield Row(f"{work}: peak memory", "the limit", peak_memory(commands[0]), MEMORY_LIMIT, "MiB", 1)
        shutil.rmtree(trace)
