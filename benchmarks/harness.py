"""What the benchmarks share: a row of the table, and ways to time things beside each other."""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

PMUTRACE = str(Path(sys.executable).with_name("pmutrace"))
BARE_PYTHON = [sys.executable, "-c", "pass"]


class Row(NamedTuple):
    """One measurement of ours beside its peer's, from the same run."""

    work: str
    peer_name: str
    ours: float
    peer: float
    unit: str
    target: float | None  # for ours / peer
    aim: float | None = None  # a stretch past the target
    higher_is_better: bool = False


class Unavailable(Exception):
    """A peer or a privilege is missing."""


def wall_time(command: Sequence[str | Path], **options: object) -> float:
    """The seconds that a command takes, from start to exit."""
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options)
    return time.perf_counter() - start


def medians(*measures: Callable[[], float], rounds: int = 5) -> list[float]:
    """Each measure's median. They take turns, so that a slow spell of the machine hits them all."""
    results = [[measure() for measure in measures] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def start_up_row(work: str, arguments: Sequence[str], target: float, aim: float | None = None) -> Row:
    ours, bare = medians(lambda: wall_time([PMUTRACE, *arguments]), lambda: wall_time(BARE_PYTHON), rounds=31)
    return Row(work, "`python -c pass`", ours * 1e3, bare * 1e3, "ms", target, aim)
