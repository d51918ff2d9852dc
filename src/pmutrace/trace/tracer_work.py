"""The file that says what the tracer itself did in the programs while their counters were paused."""

from __future__ import annotations

import json
import os

from pmutrace.trace import private
from pmutrace.tuples import NamedTuple

NAME = ".tracer.json"
VERSION = 1


class TracerWork(NamedTuple):
    events: int  # how many the programs wrote
    room_ns: int  # the time that went into making room for those events in the trace's files
    counts: dict[str, int]  # By field, what the threads counted and their events leave out.


def write(folder: str, work: TracerWork) -> None:
    with open(os.path.join(folder, NAME), "x", opener=private.opener) as file:
        json.dump({"version": VERSION, **work._asdict()}, file)


def read(folder: str) -> TracerWork | None:
    """Returns None if there is no file that this version can read."""
    path = os.path.join(folder, NAME)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        counts = {str(field): int(count) for field, count in content["counts"].items()}
        work = TracerWork(int(content["events"]), int(content["room_ns"]), counts)
        is_valid = work.events > 0 and all(0 <= n < 2**64 for n in (work.room_ns, *counts.values()))
        return work if content["version"] == VERSION and is_valid else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
