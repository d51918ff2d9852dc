"""Gather, from all parts of a trace, what the rows of Python functions need."""

from __future__ import annotations

import os
from itertools import accumulate

from pmutrace.analysis.plan import LINE_FORMAT
from pmutrace.trace import thread_totals, tracer_work
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from pmutrace._native.fold import RawFunctions, RawRow

    Place = tuple[str, str, int]  # a function's name, file and first line

UNKNOWN_FILE = "?"
_MOST_NAMED = 3
# A program does almost nothing between its quickest events, so the time between them is the tracer's cost.
_QUICKEST_SHARE = 0.05
_LEAST_EVENTS = 500  # of each of the two kinds
# One kind of event costs at most about so many times as much as the other. Any more is the program's work.
_MOST_APART = 4


class Costs(NamedTuple):
    """The tracer's ns before an event that opens a frame, and before one that closes it."""

    opening: float
    closing: float

    def of(self, events: int, own_openings: int, own_closings: int) -> tuple[int, int]:
        """The tracer's total and self time in a row. The events in a call are pairs, except for its end."""
        ends = own_closings * self.closing
        pairs = max(events - own_closings, 0) / 2
        own = round(ends + own_openings * self.opening)
        # A row of a field's value can hold a call's first event without its last.
        return max(round(ends + pairs * (self.opening + self.closing)), own), own


def places(rows: list[RawRow], raw: RawFunctions) -> Iterator[Place | None]:
    """The place of each row that is a function, and None for others. A function in C has the line 0."""
    for row, (file, *_) in zip(rows, raw[0], strict=True):
        path = os.path.normpath(file.decode(errors="backslashreplace")) if file else UNKNOWN_FILE
        line = LINE_FORMAT - row[1]
        yield (row[2].decode(errors="backslashreplace"), path, line) if line >= 0 else None


def _names_of_shared_rows(rows: list[RawRow], raw: RawFunctions) -> Iterator[str]:
    for row, (_, has_other_file, *_) in zip(rows, raw[0], strict=True):
        if has_other_file:
            yield row[2].decode(errors="backslashreplace")


class Functions:
    """The names and files of a trace's functions, and the tracer's cost for each of their events.

    `dropped` is the trace's --min-duration in ns, or 0. `folders` are those of the parts that have calls.
    """

    def __init__(
        self, folds: Iterable[tuple[list[RawRow], RawFunctions]], dropped: int, folders: Iterable[str] = ()
    ) -> None:
        self._files: dict[str, dict[int, set[str]]] = {}
        gaps: list[int] = []
        step = 0
        shared: set[str] = set()
        for rows, raw in folds:
            shared.update(_names_of_shared_rows(rows, raw))
            for name, file, line in filter(None, places(rows, raw)):
                self._files.setdefault(name, {}).setdefault(line, set()).add(file)
            step, counts = raw[1], memoryview(raw[2]).cast("Q").tolist()
            gaps = list(map(int.__add__, gaps, counts)) if gaps else counts
        self.costs = None if dropped else _costs(gaps, step)
        self.notes = []
        if self.costs and (room := _room_per_event(folders)) is not None:
            self.costs = Costs(self.costs.opening + room, self.costs.closing + room)
        elif self.costs:
            self.notes.append(
                "the tracer's time is too low: it lacks the time that went into making room in the trace"
            )
        if shared:
            names = ", ".join(sorted(shared)[:_MOST_NAMED]) + (", ..." if len(shared) > _MOST_NAMED else "")
            self.notes.append(
                f"functions with one name and first line share a row, though their files differ: {names}"
            )
        if dropped:
            self.notes.append(
                f"calls under {dropped:,} ns were dropped, and their counts are in their callers' self counts"
            )

    def _known_files(self, name: str, line: int) -> set[str]:
        return self._files[name][line] - {UNKNOWN_FILE} or {UNKNOWN_FILE}

    def file(self, place: Place) -> str:
        """If a process lost the events that name the file, the file is taken from the other processes."""
        name, file, line = place
        known = self._known_files(name, line)
        return min(known) if len(known) == 1 else file

    def name(self, place: Place) -> str:
        """A name that several functions share ends in the file and the line."""
        name, _, line = place
        if not line or (len(self._files[name]) == 1 and len(self._known_files(name, line)) == 1):
            return name
        file, others = self.file(place), self._known_files(name, line)
        is_clear = len(set(map(os.path.basename, others))) == len(others)
        return f"{name} ({os.path.basename(file) if is_clear else file}:{line})"


def _room_per_event(folders: Iterable[str]) -> float | None:
    """The mean ns that went into making room for an event, or None if some recording does not say."""
    recordings = set(map(thread_totals.folder_of, folders))
    known = list(filter(None, map(tracer_work.read, recordings)))
    if not known or len(known) < len(recordings):
        return None
    return sum(work.room_ns for work in known) / sum(work.events for work in known)


def _costs(gaps: list[int], step: int) -> Costs | None:
    half = len(gaps) // 2
    found = [_quickest(gaps[:half], step), _quickest(gaps[half:], step)]
    if not (known := [cost for cost in found if cost]):
        return None
    most = _MOST_APART * min(known)
    return Costs(*(cost if cost and cost <= most else min(known) for cost in found))


def _quickest(gaps: list[int], step: int) -> float | None:
    """`gaps` counts the events by the time since the one before. Its last item is for all longer times."""
    if (events := sum(gaps)) < _LEAST_EVENTS:
        return None
    place = next(at for at, count in enumerate(accumulate(gaps)) if count >= events * _QUICKEST_SHARE)
    return (place + 0.5) * step if place < len(gaps) - 1 else None
