"""How long each session command takes, compared with starting Python."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from pathlib import Path

from harness import BARE_PYTHON, PMUTRACE, Row, wall_time

SCRIPT = (
    "create demo --output",
    "set-session demo",
    "enable-channel -u main",
    "enable-event -u -a -c main",
    "add-context -u -t vtid -t perf:thread:page-faults",
    "track -u --pid --all",
    "start",
    "status",
    "rotate",
    "clear",
    "stop",
    "disable-event -u -a -c main",
    "disable-channel -u main",
    "destroy",
)


def rows(scratch: Path) -> Iterator[Row]:
    times: dict[str, list[float]] = {line.split()[0]: [] for line in SCRIPT}
    bare = []
    for round_ in range(15):
        for line in SCRIPT:
            words = line.split()
            if words[0] == "create":
                words.append(str(scratch / str(round_)))
            times[words[0]].append(wall_time([PMUTRACE, *words]))
            bare.append(wall_time(BARE_PYTHON))
    ours, slowest = max((statistics.median(each), name) for name, each in times.items())
    work = f"The slowest session command (`{slowest}`)"
    yield Row(work, "`python -c pass`", ours * 1e3, statistics.median(bare) * 1e3, "ms", 5)
