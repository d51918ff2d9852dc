"""What got better or worse between two summaries."""

from __future__ import annotations

import math

from pmutrace.analysis import labels
from pmutrace.analysis.rows import ELAPSED, OFF_CPU, Cell, is_counter, label
from pmutrace.reporting import table
from pmutrace.reporting.columns import GREEN, RED, Column, Group, amount, lay_out, printable
from pmutrace.reporting.matching import Matching
from pmutrace.reporting.selection import measures_of
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary

_VERDICTS = ("worse", "better", "new", "gone", "unknown", "same")  # in the order of the JSON
_GROUPS = {"worse": 0, "new": 0, "better": 1, "gone": 1, "unknown": 2}  # the order of the table
_STYLES = {"worse": RED, "better": GREEN}
_MOST_NAMED = 3
_CHANCE_DEVIATIONS = 2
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
    may_be_chance: bool  # Two recordings of the same work could differ by this many samples.

    @property
    def size(self) -> float:
        return abs((self.new or 0) - (self.old or 0))

    @property
    def difference(self) -> float | None:
        return None if self.old is None or self.new is None else self.new - self.old

    @property
    def percent(self) -> float | None:
        return 100 * self.difference / self.old if self.old and self.difference is not None else None

    @property
    def counted(self) -> str:
        """What `old_calls` and `new_calls` are numbers of. Samples in a callee are not among them."""
        return "self samples" if self.kind == "sample" else table.heading_of_calls(self.kind)

    @property
    def marked_verdict(self) -> str:
        is_unsure = self.may_be_chance or (self.reasons and self.verdict in _STYLES)
        return f"{self.verdict}?" if is_unsure else self.verdict


class Comparison:
    """Two summaries side by side. A change of less than `threshold` percent counts as no change."""

    def __init__(self, old: Summary, new: Summary, statistic: str, threshold: float) -> None:
        self.old, self.new, self._statistic, self._threshold = old, new, statistic, threshold
        new.relabel(old.sources, as_asked=True)
        self.matching = matching = Matching(old, new)
        self.measures = [
            measure
            for measure in measures_of(new, [*old.rows, *new.rows])
            if measure in old.counters or not (is_counter(measure) or measure == ELAPSED)
        ]
        self.notes = [f"{side}: {note}" for side, summary in self._sides() for note in self._notes(summary)]
        for (side, summary), other in zip(self._sides(), (new, old), strict=True):
            alone = [counter for counter in summary.counters if counter not in other.counters]
            self.notes += [f"{counter} is only in the {side} trace, and is not compared" for counter in alone]
        if moves := [
            f"{was.name} is now {now.name}" for was, now in matching.by_order if was.name != now.name
        ]:
            named = "; ".join(moves[:_MOST_NAMED]) + ("; ..." if len(moves) > _MOST_NAMED else "")
            self.notes.append(f"functions of one name were matched by their order in their file: {named}")
        cells = (each for row in (*old.rows, *new.rows) for each in row.cells.items())
        if statistic != "caused" and any(cell.extra and is_counter(measure) for measure, cell in cells):
            self.notes.append("work in other tasks and threads is left out; '--compare caused' takes it in")
        if statistic in ("mean", "median", "p99") and any(row.kind == "sample" for row in new.rows):
            self.notes.append(
                f"samples do not count calls, so they have no {statistic}; compare total or self"
            )
        self._periods = {m: (_mean_period(old, m), _mean_period(new, m)) for m in self.measures}
        changes = [change for pair in matching.pairs for change in self._compare(*pair)]
        self.changes = sorted(changes, key=self._rank)

    def _sides(self) -> list[tuple[str, Summary]]:
        return [("old", self.old), ("new", self.new)]

    def _notes(self, summary: Summary) -> list[str]:
        """A trace's notes, without those on how much of a counter is outside spans, if it is not compared."""
        unused = [
            note for note in summary.outside.notes() if not any(f" {m} " in note for m in self.measures)
        ]
        return [note for note in summary.notes if note not in unused]

    def _rank(self, change: Change) -> tuple[object, ...]:
        return _VERDICTS.index(change.verdict), self.measures.index(change.measure), -change.size, change.name

    def _value(self, row: Row | None, cell: Cell) -> float | None:
        if self._statistic == "caused":
            return cell.caused
        if self._statistic != "mean":
            return cell.statistics()[self._statistic]
        has_calls = row and row.calls and row.kind != "sample"
        return cell.total / row.calls if row and has_calls and cell.total is not None else None

    def _may_be_chance(self, measure: str, before: float | None, after: float | None) -> bool:
        """A number of samples varies by about its square root. A period of 1 leaves nothing to chance."""
        old_period, new_period = self._periods[measure]
        if self._statistic not in ("total", "self", "caused") or max(old_period, new_period) <= 1:
            return False
        deviation = math.sqrt((before or 0) * old_period + (after or 0) * new_period)
        return 0 < abs((after or 0) - (before or 0)) < _CHANCE_DEVIATIONS * deviation

    def _compare(self, old: Row | None, new: Row | None) -> Iterator[Change]:
        named = new or old
        assert named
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
            chance = verdict not in ("same", "unknown") and self._may_be_chance(measure, before, after)
            yield Change(named.kind, named.name, measure, *calls, before, after, reasons, verdict, chance)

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

    def lines(self, most: int | None = None) -> Iterator[str]:
        """The table, with up to `most` rows for each counter, and then the footer."""
        changed = [change for change in self.changes if change.verdict != "same"]
        shown = []
        for measure in self.measures:
            of_measure = [change for change in changed if change.measure == measure]
            shown += sorted(of_measure, key=lambda change: -change.size)[:most]
        shown.sort(key=lambda c: (_GROUPS[c.verdict], self.measures.index(c.measure), -c.size, c.name))
        if shown:
            names = Column(printable(self.new.by), [printable(change.name) for change in shown], is_text=True)
            styles = [_STYLES.get(change.verdict, "") for change in shown]
            yield from lay_out(Group("", [names]), [Group("", self._columns(shown))], styles)
            yield ""
        if hidden := len(changed) - len(shown):
            yield f"{hidden:,} smaller changes are not shown (see --top)"
        yield from map(printable, self.footer())

    def footer(self) -> Iterator[str]:
        """The tally, and then the notes."""
        verdicts = [change.verdict for change in self.changes]
        counts = [f"{verdicts.count(verdict):,} {verdict}" for verdict in _VERDICTS if verdict in verdicts]
        tally = ", ".join(counts) or "nothing to compare"
        yield f"{tally} (by {self._statistic}; a change under {self._threshold:g}% is none)"
        yield from table.legend(reason for change in self.changes for reason in change.reasons)
        if any(change.may_be_chance for change in self.changes):
            yield "note: a verdict has a ? where so few samples differ that it may be chance"
        sampled = (cell for row in self.new.rows if row.kind == "sample" for cell in row.cells.values())
        if self._statistic == "total" and any(cell.total != cell.own for cell in sampled):
            yield "note: a total includes all that was called; '--compare self' shows where the work is done"
        called = [change for change in self.changes if change.verdict != "same" and change.kind != "sample"]
        calls_differ = any(c.old_calls and c.new_calls and c.old_calls != c.new_calls for c in called)
        if calls_differ and self._statistic in ("total", "self"):
            yield "note: the numbers of calls differ; '--compare mean' compares the cost of one"
        elif calls_differ and self._statistic == "caused":
            yield "note: the numbers of calls differ, and these are sums over all of them"
        yield from (f"note: {note}" for note in self.notes)

    def _columns(self, changes: list[Change]) -> list[Column]:
        counted = sorted({change.counted for change in changes})
        headings = ("counter", *counted, "old", "new", "change", "%", "")
        cells = zip(*(self._cells(change, counted) for change in changes), strict=True)
        return [
            Column(h, list(column), h in ("counter", "")) for h, column in zip(headings, cells, strict=True)
        ]

    def _cells(self, change: Change, counted: list[str]) -> list[str]:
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
            *(calls if heading == change.counted else "-" for heading in counted),
            number(change.old),
            number(change.new),
            difference,
            percent,
            change.marked_verdict,
        ]


def _mean_period(summary: Summary, measure: str) -> float:
    """How much of a measure one sample stands for. It is 0 for a measure that is not sampled."""
    source = summary.sources.get(measure)
    if not source or source.scope != "sample" or measure == OFF_CPU:
        return 0
    rows = [row for row in summary.rows if row.kind == "sample" and measure in row.cells]
    samples = sum(row.calls for row in rows)
    return sum(row.cells[measure].own or 0 for row in rows) / samples if samples else 0
