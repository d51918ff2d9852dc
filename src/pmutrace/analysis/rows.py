"""A report's row: the sums of one span, function, symbol, thread or value."""

from __future__ import annotations

from pmutrace._native.fold import percentiles
from pmutrace.analysis import distribution
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container
    from typing import Any

    from pmutrace.metrics.formula import Formula

# The measures that are no counters. No field or event spec can have such a name.
TIME = "(time)"  # ns for which a frame was open, and its task was the thread's current one
ELAPSED = "(elapsed)"  # ns from a call's beginning to its end
TRACER = "(tracer)"  # ns of TIME that went into the events of calls; an estimate
CALLS = "(calls)"  # only in formulas
SWITCHES = "(switches)"
STATES = RUNNING, WAITING, SLEEPING, BLOCKED = "(running)", "(waiting)", "(sleeping)", "(blocked)"

OFF_CPU = "off-cpu"  # It is shown as a counter: the ns for which threads waited with a stack.

# Why a sum is inexact. The first eight are in the order of native/include/fold_listener.h and native/fold.
REASONS = {
    "lost": "events were lost while it was counted",
    "unread": "the counter was not running, or could not be read, for part of the time",
    "unfinished": "the beginning or end of a call is missing, so only the part that was seen is counted",
    "unseen-switch": "a thread changed CPU or left it with no event to say when",
    "shared-cpu": "per-CPU counts may include other threads' work; also record sched:sched_switch",
    "overlapped": "spans overlapped in one thread or task without nesting, so each has counts of the other",
    "still-running": "another thread still worked for a call at its end, and is counted up to its last event",
    "unlinked": "the coroutines' framework does not show which tasks a call starts, so they are left out",
    "partial": "the counter was recorded in only some of the processes or traces",
    "unseen-threads": "only what threads counted between their first and last events is known",
}
LOST, UNREAD, PARTIAL, UNSEEN_THREADS = (
    1 << list(REASONS).index(reason) for reason in ("lost", "unread", "partial", "unseen-threads")
)
WAITS = ("cpu", "gil", "loop", "lock", "io", "sleep", "other")  # as in native/fold/waits.c
STATISTICS = ("total", "self", "median", "p99")


class Cell(NamedTuple):
    """One measure of one row. The sums are None if nothing was counted."""

    total: int | None
    own: int | None
    doubts: int = 0  # a bit for each of REASONS
    per_call: bytes = b""
    extra: int = 0  # what ran on the row's behalf in other tasks and threads
    extra_doubts: int = 0

    @property
    def caused(self) -> int | None:
        return None if self.total is None else self.total + self.extra

    @property
    def caused_doubts(self) -> int:
        return self.doubts | self.extra_doubts

    def plus(self, other: Cell) -> Cell:
        doubts = self.doubts | other.doubts
        if self.total is None or other.total is None:
            return (other if self.total is None else self)._replace(doubts=doubts)
        per_call = distribution.merge(self.per_call, other.per_call)
        own, extra_doubts = (self.own or 0) + (other.own or 0), self.extra_doubts | other.extra_doubts
        return Cell(self.total + other.total, own, doubts, per_call, self.extra + other.extra, extra_doubts)

    def statistics(self) -> dict[str, int | None]:
        per_call = percentiles(self.per_call, 50, 99) if self.per_call else (None, None)
        return dict(zip(STATISTICS, [self.total, self.own, *per_call], strict=True))

    @property
    def is_blank(self) -> bool:
        return self.total is None and not self.doubts

    @property
    def reasons(self) -> list[str]:
        return reasons_of(self.doubts)


class Waits(NamedTuple):
    """The ns in which nothing ran for a row's calls."""

    times: dict[str, int]  # by each of WAITS
    doubts: int = 0


def _sum_of_waits(one: Waits | None, other: Waits | None) -> Waits | None:
    if one and other:
        return Waits({name: one.times[name] + other.times[name] for name in WAITS}, one.doubts | other.doubts)
    known = one or other
    return known._replace(doubts=known.doubts | PARTIAL) if known else None


class Ratio(NamedTuple):
    """A metric of a report. A row takes the first of the formulas whose measures it has."""

    name: str
    formulas: tuple[Formula, ...]
    unit: str = ""
    is_quotient: bool = False  # Built in or from --ratio, and shown only where its counters are.

    @property
    def heading(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def formula_for(self, measures: Container[str]) -> Formula | None:
        return next(
            (each for each in self.formulas if all(m in measures or m == CALLS for m in each.inputs)), None
        )

    def is_shown(self, measures: Container[str]) -> bool:
        return not self.is_quotient or self.formula_for(measures) is not None


class Site(NamedTuple):
    """Where the frames of a row or of a node are. By function, `line` is where that is defined."""

    kind: str  # python, native or kernel
    function: str | None = None  # the name of its row by function
    module: str | None = None
    file: str | None = None
    line: int | None = None


class Row(NamedTuple):
    kind: str
    name: str
    calls: int  # For a sample, an event, a thread and what is summed from threads: the number of events.
    cells: dict[str, Cell]
    host: str | None = None
    pid: int | None = None
    tid: int | None = None
    ratios: tuple[Ratio, ...] = ()
    site: Site | None = None
    waits: Waits | None = None

    def plus(self, other: Row) -> Row:
        """The row of this one's calls and of other ones."""
        cells = self.cells | other.cells
        for measure, cell in cells.items():
            if measure in self.cells and measure in other.cells:
                cells[measure] = self.cells[measure].plus(cell)
            elif self.kind in ("span", "function", "syscall") and measure != TRACER:
                cells[measure] = cell._replace(doubts=cell.doubts | PARTIAL)
        waits = _sum_of_waits(self.waits, other.waits)
        return self._replace(calls=self.calls + other.calls, cells=cells, waits=waits)

    def overlaid(self, other: Row) -> Row:
        """The row of the same work as two channels saw it. Each measure is from the one that saw more."""
        fewer, more = (other, self) if other.calls <= self.calls else (self, other)
        cells = fewer.cells | {
            m: c for m, c in more.cells.items() if c.total is not None or m not in fewer.cells
        }
        is_same_calls = self.kind in ("span", "function", "syscall")
        calls = more.calls if is_same_calls else self.calls + other.calls
        return more._replace(name=more.name or fewer.name, calls=calls, cells=cells)

    @property
    def extra_doubts(self) -> int:
        """Why what it caused is inexact, beyond the reasons of its totals."""
        doubts = 0
        for measure, cell in self.cells.items():
            doubts |= cell.extra_doubts & ~cell.doubts if is_counter(measure) else 0
        return doubts

    def _total(self, measure: str) -> int | None:
        if measure == CALLS:
            return self.calls
        return self.cells[measure].total if measure in self.cells else None

    def ratio(self, ratio: Ratio) -> float | None:
        formula = ratio.formula_for(self.cells)
        return formula.evaluate({m: self._total(m) for m in formula.inputs}) if formula else None

    def why_no(self, ratio: Ratio) -> str:
        """The reason that `ratio` gives None."""
        formula = ratio.formula_for(self.cells) or ratio.formulas[0]
        missing = [label(m) for m in formula.inputs if self._total(m) is None]
        return (
            f"{', '.join(missing)} was not counted there" if missing else "its formula divides by zero there"
        )

    def ratio_doubts(self, ratio: Ratio) -> int:
        formula, doubts = ratio.formula_for(self.cells), 0
        for measure in formula.inputs if formula else ():
            doubts |= 0 if measure == CALLS else self.cells[measure].doubts
        return doubts

    def as_json(self) -> dict[str, Any]:
        values = {measure: cell.statistics() for measure, cell in self.cells.items()}
        counters = [measure for measure in values if is_counter(measure)]
        entry: dict[str, Any] = {"name": self.name, "kind": self.kind, "calls": self.calls}
        entry |= {"file": self.site and self.site.file, "line": self.site and self.site.line}
        entry |= {key: {counter: values[counter][key] for counter in counters} for key in STATISTICS}
        entry["caused"] = {counter: self.cells[counter].caused for counter in counters}
        if self.waits:
            entry["waits"] = self.waits.times
        entry |= {label(measure): values[measure] for measure in (TIME, ELAPSED, TRACER) if measure in values}
        if RUNNING in values:
            entry["scheduling"] = {label(m): values[m]["total"] for m in (SWITCHES, *STATES)}
        if self.host is not None:
            entry |= {"host": self.host, "pid": self.pid, "tid": self.tid}
        ratios = [r for r in self.ratios if r.is_shown(values)]
        entry["metrics"] = metrics = {ratio.name: self.ratio(ratio) for ratio in ratios}
        entry["ratios"] = {ratio.name: metrics[ratio.name] for ratio in ratios if ratio.is_quotient}
        cells = self.cells | {ratio.name: Cell(0, 0, self.ratio_doubts(ratio)) for ratio in ratios}
        entry["inexact"] = {label(measure): cell.reasons for measure, cell in cells.items() if cell.doubts}
        if self.extra_doubts:
            entry["inexact"]["caused"] = reasons_of(self.extra_doubts)
        if self.waits and self.waits.doubts:
            entry["inexact"]["waits"] = reasons_of(self.waits.doubts)
        return entry


def reasons_of(doubts: int) -> list[str]:
    return [reason for bit, reason in enumerate(REASONS) if doubts >> bit & 1] if doubts else []


def is_counter(measure: str) -> bool:
    return not measure.startswith("(")


def label(measure: str) -> str:
    return measure if is_counter(measure) else measure[1:-1]
