"""Sum what the recorded processes counted in no span or call."""

from __future__ import annotations

import os
from collections import Counter

from pmutrace.analysis import threads
from pmutrace.analysis.rows import UNREAD, UNSEEN_THREADS, Cell, Row
from pmutrace.trace import thread_totals, tracer_work

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence
    from typing import Any

    from pmutrace.analysis.part import PartSums
    from pmutrace.trace.thread_totals import Totals

_NAMED_IN_NOTE = 4
_MOST_IN_JSON = 100


class Outside:
    """A row for each thread. A cell's `total` is all that it counted, and `own` is the part outside."""

    def __init__(self) -> None:
        self.threads: list[Row] = []
        self.has_frames = False
        self._tracer: Counter[str] = Counter()  # by field, the part of `own` that is the tracer's work

    @property
    def cells(self) -> dict[str, Cell]:
        cells: dict[str, Cell] = {}
        for row in self.threads:
            for field, cell in row.cells.items():
                cells[field] = cells[field].plus(cell) if field in cells else cell
        return cells

    def add(self, other: Outside) -> None:
        self.threads += other.threads
        self.has_frames |= other.has_frames
        self._tracer += other._tracer

    def add_programs(self, groups: Iterable[Sequence[PartSums]], folder: str | None) -> None:
        """The channels of a group recorded the same work. Threads' totals are read from under `folder`."""
        by_recording: dict[str, list[Row]] = {}
        for channels in groups:
            seen: dict[object, Row] = {}
            for part in channels:
                self.has_frames |= part.has_frames
                for row in threads.join(part.outside):
                    known = seen.get((row.pid, row.tid))
                    seen[row.pid, row.tid] = known.overlaid(row) if known else row
            if seen:
                by_recording.setdefault(thread_totals.folder_of(channels[0].folder), []).extend(seen.values())
        for top, rows in by_recording.items():
            is_whole = folder is not None and f"{top}/".startswith(os.path.join(os.path.abspath(folder), ""))
            totals = thread_totals.read(top) if is_whole else None
            self.threads += _with_totals(threads.join(rows), totals)
            # Only the threads' totals include this work. The counters on events leave it out.
            if totals and (work := tracer_work.read(top)):
                self._tracer.update({f: n for f, n in work.counts.items() if f in totals.counters})

    def _tracers_part(self, field: str, cell: Cell) -> int:
        return min(self._tracer[field], cell.own or 0)

    def as_json(self) -> dict[str, Any]:
        cells = self.cells
        rows = [row for row in self.threads if any(cell.own for cell in row.cells.values())]
        rows.sort(key=lambda row: [-_outside(row, field) for field in cells])
        return {
            "outside": {field: cell.own for field, cell in cells.items()},
            "outside_tracer": {
                f: self._tracers_part(f, cell)
                for f, cell in cells.items()
                if f in self._tracer and cell.own is not None
            },
            "outside_inexact": {field: cell.reasons for field, cell in cells.items() if cell.marks},
            "outside_threads": [
                {"name": row.name, "host": row.host, "pid": row.pid, "tid": row.tid}
                | {"outside": {field: cell.own for field, cell in row.cells.items()}}
                for row in rows[:_MOST_IN_JSON]
            ],
        }

    def notes(self) -> Iterator[str]:
        for field, cell in self.cells.items() if self.has_frames else ():
            if not (cell.total and cell.own and 2 * cell.own > cell.total):
                continue
            tracer = self._tracers_part(field, cell)
            tracers_share, is_notable = f"{tracer / cell.total:.0%}", 100 * tracer >= cell.total
            if is_notable and 2 * (cell.own - tracer) <= cell.total - tracer:
                yield (
                    f"{tracers_share} of {field} is the tracer's own work, such as making room in the "
                    "trace; that part is left out, but the rows still include the cost of writing each event"
                )
                continue
            share = f"{'~' if cell.marks else ''}{cell.own / cell.total:.0%}"
            note = f"{share} of {field} is outside any span or call"
            if shares := list(self._largest_shares(field, cell.total, cell.own)):
                note += f"; by thread: {', '.join(shares)}"
            if is_notable:
                note += f"; this includes the tracer's own work, which is {tracers_share} of the total"
            yield note

    def _largest_shares(self, field: str, total: int, outside: int) -> Iterator[str]:
        """The names of the threads that counted most outside, if they have at least 1% of that."""
        by_name: dict[str, list[int]] = {}
        for row in self.threads:
            if count := _outside(row, field):
                by_name.setdefault(row.name or "unnamed", []).append(count)
        for name, counts in sorted(by_name.items(), key=lambda item: -sum(item[1]))[:_NAMED_IN_NOTE]:
            if 100 * sum(counts) >= outside:
                several = f" ({len(counts):,} threads)" if len(counts) > 1 else ""
                yield f"{name} {sum(counts) / total:.0%}{several}"


def _outside(row: Row, field: str) -> int:
    return (row.cells[field].own or 0) if field in row.cells else 0


def _with_totals(rows: list[Row], totals: Totals | None) -> list[Row]:
    """Take the recorder's total for each thread, and subtract what its events show inside spans and calls.

    Events alone cover only the threads that wrote some, and only from their first event to their last. So
    a counter that has no such totals is marked.
    """
    counted = totals.counters if totals else {}
    rest = [
        row._replace(cells={f: _marked(c, UNSEEN_THREADS) for f, c in row.cells.items() if f not in counted})
        for row in rows
    ]
    if totals is None:
        return rest
    whole = threads.join(
        Row("thread", name, 0, {f: Cell(n, n) for f, n in counts.items()}, rows[0].host, pid, tid)
        for pid, tid, name, counts in totals.threads
    )
    by_tid = {row.tid: row for row in whole}
    for field, is_whole in counted.items():
        # A thread may have no total of its own. Its counts are then in the total of the first thread, or of
        # the thread that started it, so they are subtracted there.
        left, marks = 0, 0 if is_whole else UNREAD
        for row in rows:
            cell = row.cells.get(field, Cell(0, 0))
            left += _take(by_tid.get(row.tid), field, (cell.total or 0) - (cell.own or 0))
            marks |= cell.marks
        for row in whole:
            left = _take(row, field, left)
        if field in whole[0].cells:
            whole[0].cells[field] = _marked(whole[0].cells[field], marks)
    # Python's name for a thread says more than the kernel's.
    named = [row._replace(name="") if row.tid == row.pid and row.tid in by_tid else row for row in rest]
    return threads.join([*whole, *named])


def _marked(cell: Cell, marks: int) -> Cell:
    return cell._replace(marks=cell.marks | marks)


def _take(row: Row | None, field: str, inside: int) -> int:
    """Subtract `inside` from what a thread has outside, down to 0. Return what is left to subtract."""
    if row is None or field not in row.cells:
        return inside
    taken = min(inside, _outside(row, field))
    row.cells[field] = row.cells[field]._replace(own=_outside(row, field) - taken)
    return inside - taken
