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

# A *measure* is a counter, named by its field, or one of these. No field or event spec has such a name.
TIME = "(time)"  # ns for which a frame was open, and its task was the thread's current one
ELAPSED = "(elapsed)"  # ns from a call's beginning to its end
TRACER = "(tracer)"  # ns of TIME that went into the events of calls; an estimate
CALLS = "(calls)"  # only in formulas
SWITCHES = "(switches)"
STATES = RUNNING, WAITING, SLEEPING, BLOCKED = "(running)", "(waiting)", "(sleeping)", "(blocked)"

OFF_CPU = "off-cpu"  # The ns for which threads were off their CPU, by stack. It is shown as a counter.
CALL_KINDS = ("span", "function", "syscall")  # the kinds of row that sum calls; as in native/fold/sums.h

# Why a sum is inexact. A value called `marks` has a bit for each of these.
# The first eight are in the order of native/include/fold_listener.h and native/fold/measures.h.
REASONS = {
    "lost": "events were lost while it was counted",
    "unread": "the counter was not running, or could not be read, for part of the time",
    "unfinished": "the beginning or end of a call is missing, so only the part that was seen is counted",
    "unseen-switch": "a thread changed CPU or left it with no event to say when",
    "shared-cpu": "per-CPU counts may include other threads' work; also record sched:sched_switch",
    "overlapped": "spans did not nest, or one stayed open across a yield, so they have each other's counts",
    "still-running": "another thread still worked for a call at its end, and is counted up to its last event",
    "unlinked": "the coroutines' framework does not show which tasks a call starts, so they are left out",
    "partial": "the counter was recorded in only some of the processes or traces",
    "unseen-threads": "only what threads counted between their first and last events is known",
}
LOST, UNREAD, UNSEEN_SWITCH, PARTIAL, UNSEEN_THREADS = (
    1 << list(REASONS).index(reason)
    for reason in ("lost", "unread", "unseen-switch", "partial", "unseen-threads")
)
WAITS = ("cpu", "gil", "loop", "lock", "io", "sleep", "other")  # as in native/fold/waits.c
STATISTICS = ("total", "self", "median", "p99")


class Cell(NamedTuple):
    """One measure of one row. The sums are None if nothing was counted."""

    total: int | None
    own: int | None  # the self count
    marks: int = 0
    per_call: bytes = b""  # See distribution.py.
    extra: int = 0  # what ran on the row's behalf in other tasks and threads
    extra_marks: int = 0

    @property
    def caused(self) -> int | None:
        return None if self.total is None else self.total + self.extra

    @property
    def caused_marks(self) -> int:
        return self.marks | self.extra_marks

    def plus(self, other: Cell) -> Cell:
        marks = self.marks | other.marks
        if self.total is None or other.total is None:
            return (other if self.total is None else self)._replace(marks=marks)
        per_call = distribution.merge(self.per_call, other.per_call)
        own, extra_marks = (self.own or 0) + (other.own or 0), self.extra_marks | other.extra_marks
        return Cell(self.total + other.total, own, marks, per_call, self.extra + other.extra, extra_marks)

    def statistics(self) -> dict[str, int | None]:
        per_call = percentiles(self.per_call, 50, 99) if self.per_call else (None, None)
        return dict(zip(STATISTICS, [self.total, self.own, *per_call], strict=True))

    @property
    def is_blank(self) -> bool:
        return self.total is None and not self.marks

    @property
    def reasons(self) -> list[str]:
        return reasons_of(self.marks)


class Waits(NamedTuple):
    """The ns in which nothing ran for a row's calls."""

    times: dict[str, int]  # by each of WAITS
    marks: int = 0


def _sum_of_waits(one: Waits | None, other: Waits | None) -> Waits | None:
    if one and other:
        return Waits({name: one.times[name] + other.times[name] for name in WAITS}, one.marks | other.marks)
    known = one or other
    return known._replace(marks=known.marks | PARTIAL) if known else None


class Ratio(NamedTuple):
    """A metric of a report. A row takes the first of the formulas whose measures it has."""

    name: str
    formulas: tuple[Formula, ...]
    unit: str = ""
    is_quotient: bool = False  # Built in or from --ratio. It is shown only in rows that have its counters.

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
    """The place in the code of a row or a node. For a function, `line` is where it is defined."""

    kind: str  # python, native or kernel
    function: str | None = None  # the name that its row has with --by name
    module: str | None = None
    file: str | None = None
    line: int | None = None
    plain_name: str | None = None  # of a function, without what tells it from others of that name

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Row(NamedTuple):
    kind: str
    name: str
    calls: int  # For the kinds that are not in CALL_KINDS, this is the number of events.
    cells: dict[str, Cell]
    host: str | None = None
    pid: int | None = None
    tid: int | None = None
    ratios: tuple[Ratio, ...] = ()
    site: Site | None = None
    waits: Waits | None = None

    def plus(self, other: Row) -> Row:
        """The sum of two rows that count different work."""
        cells = self.cells | other.cells
        for measure, cell in cells.items():
            if measure in self.cells and measure in other.cells:
                cells[measure] = self.cells[measure].plus(cell)
            elif self.kind in CALL_KINDS and measure != TRACER:
                cells[measure] = cell._replace(marks=cell.marks | PARTIAL)
        waits = _sum_of_waits(self.waits, other.waits)
        return self._replace(calls=self.calls + other.calls, cells=cells, waits=waits)

    def overlaid(self, other: Row) -> Row:
        """Join two channels' rows of the same work. Each measure is taken from the row with more calls."""
        fewer, more = (other, self) if other.calls <= self.calls else (self, other)
        cells = fewer.cells | {
            m: c for m, c in more.cells.items() if c.total is not None or m not in fewer.cells
        }
        calls = more.calls if self.kind in CALL_KINDS else self.calls + other.calls
        return more._replace(name=more.name or fewer.name, calls=calls, cells=cells)

    @property
    def extra_marks(self) -> int:
        """The reasons that make `caused` inexact and do not apply to the totals."""
        marks = 0
        for measure, cell in self.cells.items():
            if is_counter(measure):
                marks |= cell.extra_marks & ~cell.marks
        return marks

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

    def ratio_marks(self, ratio: Ratio) -> int:
        formula, marks = ratio.formula_for(self.cells), 0
        for measure in formula.inputs if formula else ():
            if measure != CALLS:
                marks |= self.cells[measure].marks
        return marks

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
        cells = self.cells | {ratio.name: Cell(0, 0, self.ratio_marks(ratio)) for ratio in ratios}
        entry["inexact"] = {label(measure): cell.reasons for measure, cell in cells.items() if cell.marks}
        if self.extra_marks:
            entry["inexact"]["caused"] = reasons_of(self.extra_marks)
        if self.waits and self.waits.marks:
            entry["inexact"]["waits"] = reasons_of(self.waits.marks)
        return entry


def reasons_of(marks: int) -> list[str]:
    return [reason for bit, reason in enumerate(REASONS) if marks >> bit & 1] if marks else []


def is_counter(measure: str) -> bool:
    return not measure.startswith("(")


def label(measure: str) -> str:
    return measure if is_counter(measure) else measure[1:-1]
