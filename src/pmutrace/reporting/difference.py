"""What got better or worse between two summaries."""

from __future__ import annotations

import os
import re

from pmutrace.analysis import labels
from pmutrace.analysis.plan import ROLL_UPS
from pmutrace.analysis.rows import ELAPSED, Cell, is_counter, label
from pmutrace.reporting import table
from pmutrace.reporting.columns import GREEN, RED, Column, Group, amount, lay_out, printable
from pmutrace.reporting.selection import measures_of
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from typing import Any

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary

_VERDICTS = ("worse", "better", "new", "gone", "unknown", "same")  # in the order shown
_STYLES = {"worse": RED, "better": GREEN}
_PLACED = re.compile(r"(.+) \(([^()]+):(\d{1,10})\)")
_Key = tuple[str, str]  # a row's kind and name
_ABSENT = Cell(None, None)


class Change(NamedTuple):
    """One measure of one name. A side is None where it was not counted."""

    kind: str
    name: str
    measure: str
    old_calls: int
    new_calls: int
    old: float | None
    new: float | None
    reasons: list[str]  # why it is inexact
    verdict: str

    @property
    def difference(self) -> float | None:
        return None if self.old is None or self.new is None else self.new - self.old

    @property
    def percent(self) -> float | None:
        return 100 * self.difference / self.old if self.old and self.difference is not None else None

    @property
    def marked_verdict(self) -> str:
        return f"{self.verdict}?" if self.reasons and self.verdict in _STYLES else self.verdict


class Comparison:
    """Two summaries side by side. A change of less than `threshold` percent counts as no change."""

    def __init__(self, old: Summary, new: Summary, statistic: str, threshold: float) -> None:
        self.old, self.new, self._statistic, self._threshold = old, new, statistic, threshold
        new.relabel(old.sources, as_asked=True)
        before, after = _by_name(old), _by_name(new)
        moved = _moved(before, after)
        before = {moved.get(key, key): row for key, row in before.items()}
        self.notes = [f"{side}: {note}" for side, summary in self._sides() for note in summary.notes]
        for (side, summary), other in zip(self._sides(), (new, old), strict=True):
            alone = [counter for counter in summary.counters if counter not in other.counters]
            self.notes += [f"{counter} is only in the {side} trace, and is not compared" for counter in alone]
        cells = (each for row in (*old.rows, *new.rows) for each in row.cells.items())
        if statistic != "caused" and any(cell.extra and is_counter(measure) for measure, cell in cells):
            self.notes.append("work in other tasks and threads is left out; '--compare caused' takes it in")
        self.measures = [
            measure
            for measure in measures_of(new, [*before.values(), *after.values()])
            if measure in old.counters or not (is_counter(measure) or measure == ELAPSED)
        ]
        changes = [
            change for key in before | after for change in self._compare(key, before.get(key), after.get(key))
        ]
        self.changes = sorted(changes, key=self._rank)

    def _sides(self) -> list[tuple[str, Summary]]:
        return [("old", self.old), ("new", self.new)]

    def _rank(self, change: Change) -> tuple[object, ...]:
        size = abs((change.new or 0) - (change.old or 0))
        return _VERDICTS.index(change.verdict), self.measures.index(change.measure), -size, change.name

    def _value(self, row: Row | None, cell: Cell) -> float | None:
        if self._statistic == "caused":
            return cell.caused
        if self._statistic != "mean":
            return cell.statistics()[self._statistic]
        return cell.total / row.calls if row and row.calls and cell.total is not None else None

    def _compare(self, key: tuple[str, str], old: Row | None, new: Row | None) -> Iterator[Change]:
        for measure in self.measures:
            cells = [row.cells.get(measure, _ABSENT) if row else _ABSENT for row in (old, new)]
            if cells[0] is _ABSENT and cells[1] is _ABSENT:
                continue
            if not is_counter(measure) or self._statistic != "caused":
                cells = [cell._replace(extra=0, extra_marks=0) for cell in cells]
            before, after = self._value(old, cells[0]), self._value(new, cells[1])
            if old is None or new is None:
                verdict = "new" if old is None else "gone"
            elif before is None or after is None or not self.counts_alike(measure):
                verdict = "unknown"
            elif before == after or abs(after - before) * 100 < self._threshold * before:
                verdict = "same"
            else:
                verdict = "worse" if after > before else "better"
            reasons = Cell(0, 0, cells[0].caused_marks | cells[1].caused_marks).reasons
            calls = (old.calls if old else 0, new.calls if new else 0)
            yield Change(*key, measure, *calls, before, after, reasons, verdict)

    def counts_alike(self, measure: str) -> bool:
        old, new = self.old.sources.get(measure), self.new.sources.get(measure)
        return old is None or new is None or labels.are_same(old, new)

    def as_json(self) -> dict[str, Any]:
        rows = [
            {
                "name": change.name,
                "kind": change.kind,
                "counter": label(change.measure),
                "calls": {"old": change.old_calls, "new": change.new_calls},
                "old": change.old,
                "new": change.new,
                "change": change.difference,
                "percent": change.percent,
                "verdict": change.verdict,
                "inexact": change.reasons,
            }
            for change in self.changes
        ]
        return {"rows": rows, "statistic": self._statistic, "notes": self.notes}

    def lines(self) -> Iterator[str]:
        shown = [change for change in self.changes if change.verdict != "same"]
        if shown:
            names = Column(printable(self.new.by), [printable(change.name) for change in shown], is_text=True)
            styles = [_STYLES.get(change.verdict, "") for change in shown]
            yield from lay_out(Group("", [names]), [Group("", self._columns(shown))], styles)
            yield ""
        yield from map(printable, self.footer())

    def footer(self) -> Iterator[str]:
        """The tally, and then the notes."""
        verdicts = [change.verdict for change in self.changes]
        counts = [f"{verdicts.count(verdict):,} {verdict}" for verdict in _VERDICTS if verdict in verdicts]
        tally = ", ".join(counts) or "nothing to compare"
        yield f"{tally} (by {self._statistic}; a change under {self._threshold:g}% is none)"
        yield from table.legend(reason for change in self.changes for reason in change.reasons)
        called = [change for change in self.changes if change.verdict != "same" and change.kind != "sample"]
        calls_differ = any(c.old_calls and c.new_calls and c.old_calls != c.new_calls for c in called)
        if calls_differ and self._statistic in ("total", "self"):
            yield "note: the numbers of calls differ; '--compare mean' compares the cost of one"
        elif calls_differ and self._statistic == "caused":
            yield "note: the numbers of calls differ, and these are sums over all of them"
        yield from (f"note: {note}" for note in self.notes)

    def _columns(self, changes: list[Change]) -> list[Column]:
        counted = "samples" if all(change.kind == "sample" for change in changes) else "calls"
        headings = ("counter", counted, "old", "new", "change", "%", "")
        cells = zip(*map(self._cells, changes), strict=True)
        return [
            Column(h, list(column), h in ("counter", "")) for h, column in zip(headings, cells, strict=True)
        ]

    def _cells(self, change: Change) -> list[str]:
        mark = "~" if change.reasons else ""

        def number(value: float | None, sign: str = "") -> str:
            text = amount(value, is_time=table.is_time(self.new, change.measure))
            return text if value is None else mark + sign + text

        calls = " -> ".join(amount(calls) for calls in dict.fromkeys((change.old_calls, change.new_calls)))
        difference = number(change.difference, "+" if (change.difference or 0) > 0 else "")
        percent = "-" if change.percent is None else f"{change.percent:+,.1f}%"
        counter = printable(label(change.measure))
        return [
            counter,
            calls,
            number(change.old),
            number(change.new),
            difference,
            percent,
            change.marked_verdict,
        ]


def _moved(old: Iterable[_Key], new: Iterable[_Key]) -> dict[_Key, _Key]:
    """Map old names to new ones, for the functions whose name ends in (FILE:LINE).

    Their lines may have moved, so functions with the same name are matched by their order in their file.
    """
    before, after = _by_shared_name(old), _by_shared_name(new)
    return {
        was: now
        for group, keys in before.items()
        if len(keys) == len(after.get(group, ()))
        for was, now in zip(keys, after[group], strict=True)
    }


def _by_shared_name(keys: Iterable[_Key]) -> dict[tuple[str, str, str], list[_Key]]:
    placed = [(int(found[3]), found, key) for key in keys if (found := _PLACED.fullmatch(key[1]))]
    groups: dict[tuple[str, str, str], list[_Key]] = {}
    for _, found, key in sorted(placed, key=lambda each: (os.path.dirname(each[1][2]), each[0])):
        if key[0] in ("function", "sample"):
            groups.setdefault((key[0], found[1], os.path.basename(found[2])), []).append(key)
    return groups


def _by_name(summary: Summary) -> dict[tuple[str, str], Row]:
    """Ids differ from run to run, so threads and processes of one name are taken together."""
    rows: dict[tuple[str, str], Row] = {}
    for row in summary.rows:
        has_id = summary.by in ROLL_UPS and row.kind != "host"
        key = (row.kind, row.name.rpartition(" (")[0] if has_id else row.name)
        rows[key] = rows[key].plus(row) if key in rows else row
    return rows
