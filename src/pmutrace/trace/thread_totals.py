"""The file in which `record` keeps all that each of a command's threads counted, with events or without."""

from __future__ import annotations

import json
import os

from pmutrace.trace import private
from pmutrace.tuples import NamedTuple

NAME = ".threads.json"
VERSION = 1


class ThreadTotal(NamedTuple):
    pid: int
    tid: int
    name: str
    counts: dict[str, int]  # by field; one that is missing is in another thread's count


class Totals(NamedTuple):
    counters: dict[str, bool]  # For each field, whether its counter ran all the time.
    threads: list[ThreadTotal]  # The first is the command's own, and has what no other one accounts for.


def folder_of(part: str) -> str:
    """Where the file is for a program's trace, which is in ``ust/UID/NAME``."""
    return os.path.abspath(os.path.join(part, "..", ".."))


def write(folder: str, totals: Totals) -> None:
    content = {"version": VERSION, "counters": totals.counters, "threads": totals.threads}
    with open(os.path.join(folder, NAME), "x", opener=private.opener) as file:
        json.dump(content, file)


def read(folder: str) -> Totals | None:
    """None if there is no file that this version can read. A report then marks what it lacks."""
    path = os.path.join(folder, NAME)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            content = json.load(file)
        counters = {str(field): bool(is_whole) for field, is_whole in content["counters"].items()}
        threads = [
            ThreadTotal(
                int(pid), int(tid), str(name), {f: int(n) for f, n in counts.items() if f in counters}
            )
            for pid, tid, name, counts in content["threads"]
        ]
        return Totals(counters, threads) if content["version"] == VERSION and threads else None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        return None
