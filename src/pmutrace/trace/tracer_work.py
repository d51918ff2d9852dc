"""The file that says what the tracer itself did in the programs while their counters were paused."""

from __future__ import annotations

import json
import os

from pmutrace.trace import private
from pmutrace.tuples import NamedTuple

NAME = ".tracer.json"
VERSION = 1
_NOTABLE_CALLS = 10_000  # The hooks of fewer calls take about 0.1 ms or less in all.


class TracerWork(NamedTuple):
    events: int  # how many the programs wrote
    room_ns: int  # the time that went into making room for those events in the trace's files
    counts: dict[str, int]  # By field, what the threads counted and their events leave out.
    # Instrumented calls that --include, --exclude or --max-depth left out. Programs count them in batches, so
    # the last ones are missing if a thread is killed.
    skipped_calls: int = 0


def notes_on_skipped(calls: int) -> tuple[str, ...]:
    if calls < _NOTABLE_CALLS:
        return ()
    return (
        f"times include the hooks of at least {calls:,} C or C++ calls that were not recorded; the estimate "
        "of the tracer's time leaves that cost out; to avoid it, do not instrument those functions",
    )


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
        skipped = int(content.get("skipped_calls", 0))
        work = TracerWork(int(content["events"]), int(content["room_ns"]), counts, skipped)
        is_valid = work.events > 0 and all(0 <= n < 2**64 for n in (work.room_ns, skipped, *counts.values()))
        return work if content["version"] == VERSION and is_valid else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
