"""A summary's rows as the page's tables."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.plan import ROLL_UPS
from pmutrace.analysis.rows import (
    CALL_KINDS,
    ELAPSED,
    REASONS,
    STATES,
    STATISTICS,
    SWITCHES,
    TIME,
    TRACER,
    WAITS,
    is_counter,
    label,
)
from pmutrace.reporting.selection import measures_of
from pmutrace.reporting.table import has_caused_column, heading_of_calls, is_time, statistics_of
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from pmutrace.analysis.rows import Cell, Ratio, Row
    from pmutrace.analysis.summary import Summary

# The sentence for each bit of a cell's marks. Only the scripts set the last bit.
ALL_REASONS = [
    *REASONS.values(),
    "estimated: a count that crosses the edge of the selection is split by time",
]
_WAITS = "(waits)"  # as in scripts/narrowing.js
_HOLDS = dict.fromkeys(CALL_KINDS, "calls") | {"sample": "samples", "thread": "threads"}
_TABLE_TITLES = {
    "span": "Spans and functions",
    "function": "Spans and functions",
    "syscall": "System calls",
    "sample": "Samples",
    "event": "Events",
}


def of(summary: Summary, rows: list[Row]) -> Iterator[dict[str, Any]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        title = f"By {visible(summary.by)}"
        if summary.by == "name":
            title = _TABLE_TITLES[row.kind]
        elif summary.by not in ROLL_UPS and row.kind not in ("span", "function"):
            title += f": {_TABLE_TITLES[row.kind].lower()}"
        groups.setdefault(title, []).append(row)
    if summary.by != "thread" and (threads := summary.threads):
        groups["Threads"] = threads
    # The table of spans comes first, since the user wrote those on purpose.
    for title in sorted(groups, key=lambda title: groups[title][0].kind not in ("span", "function")):
        yield {"title": title, **_table(summary, groups[title])}


def _table(summary: Summary, rows: list[Row]) -> dict[str, Any]:
    """Each column has a value for each row, and marks for the values that are inexact."""
    kind, present = rows[0].kind, measures_of(summary, rows)
    counted, statistics = heading_of_calls(kind), statistics_of(kind)
    columns = [column("", "name", "text", [visible(row.name) for row in rows])]
    if kind != "host" and len({row.host for row in rows}) > 1:
        columns.append(column("", "host", "text", [visible(row.host or "") for row in rows]))
    columns.append(column("", counted, "count", [row.calls for row in rows]))
    for measure in present:
        cells = [row.cells.get(measure) for row in rows]
        values = [cell.statistics() if cell else {} for cell in cells]
        marks = [cell.marks if cell else 0 for cell in cells]
        unit, group = "time" if is_time(summary, measure) else "count", visible(label(measure))
        if measure in (*STATES, SWITCHES):
            columns.append(
                column("scheduling", group, unit, [v.get("total") for v in values], marks, measure)
            )
        elif is_counter(measure) or measure == TIME or any(map(_is_suspended, rows)):
            columns += _caused(group, unit, cells, measure)
            shown = [s for s in statistics if (measure, s) != (ELAPSED, "self")]
            columns += [column(group, s, unit, [v.get(s) for v in values], marks, measure) for s in shown]
    columns += [*_waits(rows), *_tracer(rows)]
    ratios = [r for r in summary.ratios if r.is_shown(present)]
    columns += [_ratio(ratio, rows) for ratio in ratios]
    return {
        "columns": columns,
        "caption": "An event has the counts since the one before it." if kind == "event" else "",
        "holds": _HOLDS.get(kind, "other"),
        "measure": None,
    }


def _is_suspended(row: Row) -> bool:
    return ELAPSED in row.cells and TIME in row.cells and row.cells[ELAPSED].total != row.cells[TIME].total


def _caused(group: str, unit: str, cells: list[Cell | None], measure: str) -> Iterator[dict[str, Any]]:
    if has_caused_column(measure, cells):
        marks = [cell.caused_marks if cell else 0 for cell in cells]
        yield column(group, "caused", unit, [cell and cell.caused for cell in cells], marks, measure)


def _waits(rows: list[Row]) -> Iterator[dict[str, Any]]:
    marks = [row.waits.marks if row.waits else 0 for row in rows]
    for name in WAITS:
        if any(times := [row.waits and row.waits.times[name] for row in rows]):
            yield column("waits", name, "time", times, marks, _WAITS)


def _tracer(rows: list[Row]) -> Iterator[dict[str, Any]]:
    cells = [row.cells.get(TRACER) for row in rows]
    marks = [cell.marks if cell else 0 for cell in cells]
    for statistic in STATISTICS[:2] if any(cells) else ():
        times = [cell and cell.statistics()[statistic] for cell in cells]
        yield column("tracer's time", statistic, "time", times, marks, TRACER)


def _ratio(ratio: Ratio, rows: list[Row]) -> dict[str, Any]:
    values = [row.ratio(ratio) for row in rows]
    marks = [0 if value is None else row.ratio_marks(ratio) for row, value in zip(rows, values, strict=True)]
    return column("ratios", visible(ratio.heading), "ratio", values, marks)


def column(
    group: str,
    heading: str,
    unit: str,
    values: Sequence[Any],
    marks: Sequence[int] = (),
    measure: str | None = None,
    *,
    is_change: bool = False,
) -> dict[str, Any]:
    return {
        "group": group,
        "heading": heading,
        "unit": unit,
        "values": [
            None if isinstance(value, float) and not math.isfinite(value) else value for value in values
        ],
        "marks": {row: reasons for row, reasons in enumerate(marks) if reasons},
        "measure": measure,
        "isChange": is_change,
    }
