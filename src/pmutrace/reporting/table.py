"""Print a summary as the table of `pmutrace report`."""

from __future__ import annotations

from pmutrace.analysis import ratios
from pmutrace.analysis.plan import ROLL_UPS
from pmutrace.analysis.rows import (
    CALL_KINDS,
    ELAPSED,
    OFF_CPU,
    REASONS,
    STATES,
    STATISTICS,
    SWITCHES,
    TIME,
    TRACER,
    WAITS,
    is_counter,
    label,
    reasons_of,
)
from pmutrace.reporting.columns import Column, Group, amount, lay_out, printable
from pmutrace.reporting.selection import measures_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from pmutrace.analysis.rows import Cell, Ratio, Row
    from pmutrace.analysis.summary import Summary

_NO_ROUTE = "(unmatched)"  # as in integrations/_routes.py


def is_time(summary: Summary, measure: str) -> bool:
    if is_counter(measure):
        return ratios.is_time(summary.sources[measure])
    return measure != SWITCHES


def heading_of_calls(kind: str) -> str:
    """What the `calls` of a kind of row are the number of."""
    if kind in CALL_KINDS:
        return "calls"
    return "samples" if kind == "sample" else "events"


def statistics_of(kind: str) -> tuple[str, ...]:
    """The figures that a kind of row has for each measure."""
    if kind in CALL_KINDS:
        return STATISTICS
    return ("total", "self") if kind == "sample" else ("total",)


def has_caused_column(measure: str, cells: Iterable[Cell | None]) -> bool:
    """`caused` is shown only where it says more than the totals."""
    return is_counter(measure) and any(c and (c.extra or c.caused_marks != c.marks) for c in cells)


def legend(reasons: Iterable[str]) -> list[str]:
    found = set(reasons)
    return [f"~ inexact ({reason}): {meaning}" for reason, meaning in REASONS.items() if reason in found]


def lines(
    summary: Summary,
    rows: list[Row],
    hidden: int = 0,
    most: int | None = None,
    draw: Callable[[Group, list[Group]], Iterable[str]] = lay_out,
) -> Iterator[str]:
    """A table for each kind of row, with up to `most` rows, and then the notes. --top took out `hidden`."""
    tables: dict[str, list[Row]] = {}
    for row in rows:
        section = "span" if row.kind == "function" else summary.by if summary.by in ROLL_UPS else row.kind
        tables.setdefault(section, []).append(row)
    for members in tables.values():
        hidden += len(members) - len(members[:most])
        members = members[:most]
        yield from draw(_names(summary, members), list(_groups(summary, members)))
        yield ""
    more = f"; {hidden:,} more rows (see --top)" if hidden else ""
    yield f"{summary.events:,} events, {summary.lost:,} lost{more}"
    yield from map(printable, notes(summary, rows, hidden))


def notes(summary: Summary, rows: list[Row], hidden: int) -> Iterator[str]:
    """What a reader of these rows should know, in a terminal or on the page."""
    has_events = any(row.kind == "event" for row in rows)
    yield from legend(reason for row in rows for reason in _reasons(row))
    yield from (f"note: {note}" for note in summary.notes)
    if summary.by == "name" and OFF_CPU in summary.sources:
        yield "note: every wait is in the scheduler; --by line says which line waited, and --by wait why"
    if summary.by == "route" and {row.name for row in summary.rows if row.kind == "span"} == {_NO_ROUTE}:
        yield "note: no request has a route; for a framework that Middleware does not know, give it route="
    if any(TRACER in row.cells for row in rows):
        yield "note: the tracer's time is an estimate of how much of a row's time went into recording calls"
    if summary.by == "name" and has_events:
        yield "note: with no spans, calls or samples, an event has the counts since the one before it"
        yield "note: --by thread sums them per thread"
    elif summary.by != "cpu" and has_events:
        yield f"note: an event has the counts since the last one with {summary.by}: the work before it"
    elif summary.events and not rows and not hidden:
        field = "cpu_id" if summary.by == "cpu" else summary.by
        yield f"note: nothing that was counted has {field}; if it is a context, record with -t {field}"


def _reasons(row: Row) -> list[str]:
    marks = row.extra_marks | (row.waits.marks if row.waits else 0)
    for cell in row.cells.values():
        marks |= cell.marks
    return reasons_of(marks)


def _names(summary: Summary, rows: list[Row]) -> Group:
    kinds = sorted({"symbol" if row.kind == "sample" else row.kind for row in rows}, reverse=True)
    heading = " or ".join(kinds) if summary.by == "name" else printable(summary.by)
    columns = [Column(heading, [printable(row.name) or '""' for row in rows], is_text=True)]
    if summary.by != "host" and len({row.host for row in rows}) > 1:
        columns.append(Column("host", [printable(row.host or "") for row in rows], is_text=True))
    counted = heading_of_calls(rows[0].kind)
    return Group("", [*columns, Column(counted, [amount(row.calls) for row in rows])])


def _groups(summary: Summary, rows: list[Row]) -> Iterator[Group]:
    present = measures_of(summary, rows)
    statistics = statistics_of(rows[0].kind)
    for measure in present:
        if measure == ELAPSED and any(row.cells[ELAPSED].total != row.cells[TIME].total for row in rows):
            yield Group(label(measure), _columns(summary, rows, measure, ("total", "median", "p99")))
        elif measure == TIME or is_counter(measure):
            columns = _columns(summary, rows, measure, statistics)
            yield Group(printable(label(measure)), [*_caused(summary, rows, measure), *columns])
    if waits := [name for name in WAITS if any(row.waits and row.waits.times[name] for row in rows)]:
        yield Group("waits", [Column(name, [_wait(row, name) for row in rows]) for name in waits])
    if any(TRACER in row.cells for row in rows):
        yield Group("tracer's time", _columns(summary, rows, TRACER, STATISTICS[:2]))
    if SWITCHES in present:
        totals = {measure: _columns(summary, rows, measure, ("total",))[0] for measure in (*STATES, SWITCHES)}
        yield Group("scheduling", [column._replace(heading=label(m)) for m, column in totals.items()])
    for ratio in summary.ratios:
        if ratio.is_shown(present):
            yield Group("", [Column(printable(ratio.heading), [_ratio(row, ratio) for row in rows])])


def _columns(summary: Summary, rows: list[Row], measure: str, statistics: Iterable[str]) -> list[Column]:
    columns = [Column(statistic, []) for statistic in statistics]
    in_ns = is_time(summary, measure)
    for row in rows:
        cell = row.cells.get(measure)
        values = cell.statistics() if cell else {}
        for column in columns:
            value = values.get(column.heading)
            column.cells.append(amount(value, is_time=in_ns, is_inexact=bool(cell and cell.marks)))
    return columns


def _caused(summary: Summary, rows: list[Row], measure: str) -> Iterator[Column]:
    cells = [row.cells.get(measure) for row in rows]
    if has_caused_column(measure, cells):
        in_ns = is_time(summary, measure)
        texts = [
            amount(c.caused, is_time=in_ns, is_inexact=bool(c.caused_marks)) if c else "-" for c in cells
        ]
        yield Column("caused", texts)


def _wait(row: Row, name: str) -> str:
    return amount(row.waits.times[name], is_time=True, is_inexact=bool(row.waits.marks)) if row.waits else "-"


def _ratio(row: Row, ratio: Ratio) -> str:
    value = row.ratio(ratio)
    return amount(value, is_inexact=value is not None and bool(row.ratio_marks(ratio)))
