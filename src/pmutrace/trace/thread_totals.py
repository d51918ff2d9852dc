"""The file in which `record` stores the total counts of each thread, even of one that wrote no events."""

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
    counts: dict[str, int]  # by field; a missing field was counted under another thread


class Totals(NamedTuple):
    counters: dict[str, bool]  # For each field, whether its counter ran all the time.
    # The first is the command's main thread. It also has the counts that belong to no other thread.
    threads: list[ThreadTotal]


def folder_of(part: str) -> str:
    """The folder that has the file, given a program's trace folder ``ust/UID/NAME``."""
    return os.path.abspath(os.path.join(part, "..", ".."))


def write(folder: str, totals: Totals) -> None:
    content = {"version": VERSION, "counters": totals.counters, "threads": totals.threads}
    with open(os.path.join(folder, NAME), "x", opener=private.opener) as file:
        json.dump(content, file)


def read(folder: str) -> Totals | None:
    """Returns None if there is no file that this version can read. The report then marks what is missing."""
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
