"""What a page's scripts are given: sums only, so that its size does not grow with the events."""

from __future__ import annotations

import base64
from array import array

from pmutrace.analysis.plan import ROLL_UPS
from pmutrace.analysis.rows import (
    ELAPSED,
    REASONS,
    RUNNING,
    STATES,
    STATISTICS,
    SWITCHES,
    TIME,
    WAITING,
    is_counter,
    label,
)
from pmutrace.analysis.timeline import BEGIN, END, LANE, RATES, TAG
from pmutrace.reporting.columns import printable
from pmutrace.reporting.selection import measures_of
from pmutrace.reporting.table import is_time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pmutrace.analysis.rows import Ratio, Row
    from pmutrace.analysis.summary import Summary
    from pmutrace.analysis.timeline import Timeline
    from pmutrace.analysis.tree import Node

_MAX_THREAD_LANES, _LEAST_PER_TIMELINE = 400, 4
_OTHER_THREADS = "other threads"
_CALLED = ("span", "function", "syscall")
_TABLE_TITLES = {
    "span": "Spans and functions",
    "function": "Spans and functions",
    "syscall": "System calls",
    "sample": "Samples",
    "event": "Events",
}


def of(summary: Summary, rows: list[Row]) -> dict[str, Any]:
    measures = [*summary.counters, TIME]
    room = max(_LEAST_PER_TIMELINE, _MAX_THREAD_LANES // max(1, len(summary.timelines)))
    timelines = [_timeline(timeline, room) for timeline in summary.timelines]
    return {
        "measures": [
            {"key": m, "label": printable(label(m)), "isTime": is_time(summary, m)} for m in measures
        ],
        "flame": _flame(summary.tree, measures),
        "timelines": timelines,
        "tables": list(_tables(summary, rows)),
        "reasons": list(REASONS.values()),
    }


def _flame(tree: Node, measures: list[str]) -> dict[str, Any]:
    """Columns with a place for each node, parents first."""
    names: dict[str, int] = {}
    depths, nodes = [], []
    for path, node in tree.walk():
        depths.append(len(path))
        nodes.append(node)
    return {
        "depth": depths,
        "name": [names.setdefault(node.name, len(names)) for node in nodes],
        "names": list(map(printable, names)),
        "own": {m: [node.own.get(m, 0) for node in nodes] for m in measures},
        "inexact": {m: [at for at, node in enumerate(nodes) if m in node.inexact] for m in measures},
    }


def _timeline(timeline: Timeline, room: int) -> dict[str, Any]:
    width = (timeline.last - timeline.first) // 1000 + 1
    lanes: dict[int, dict[str, array[float]]] = {}
    drawn = [(RATES, 0, m, m) for m in timeline.measures] + [(1, 0, TIME, RUNNING), (1, 1, TIME, WAITING)]
    for table, wanted, measure, name in drawn:
        columns = [timeline.column(table, word) for word in (LANE, TAG, BEGIN, END)]
        for lane, tag, begin, end, amount in zip(*columns, timeline.amounts(table, measure), strict=True):
            if amount and tag == wanted:
                series = lanes.setdefault(lane, {}).setdefault(name, array("d", [0]) * 1000)
                for at in range((begin - timeline.first) // width, (end - timeline.first) // width + 1):
                    since = timeline.first + at * width
                    inside = min(end, since + width) - max(begin, since)
                    series[at] += amount * inside / (end - begin) if end > begin else amount
    return {
        "host": printable(timeline.host),
        "startMs": timeline.first // 10**6,
        "width": width,
        "length": 1000,
        "lanes": [
            {
                "kind": timeline.lanes[at].kind,
                "name": printable(timeline.lanes[at].name),
                "series": {name: _packed(amounts) for name, amounts in lanes[at].items()},
            }
            for at in sorted(lanes, key=lambda at: timeline.lanes[at])[:room]
        ],
    }


def _packed(amounts: array[float]) -> tuple[int, str]:
    """The first bucket that is not empty, and those from it to the last such as 32-bit floats."""
    used = [at for at, amount in enumerate(amounts) if amount] or [0]
    return used[0], base64.b64encode(array("f", amounts[used[0] : used[-1] + 1])).decode()


def _tables(summary: Summary, rows: list[Row]) -> Iterator[dict[str, Any]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        title = f"By {printable(summary.by)}"
        if summary.by == "name":
            title = _TABLE_TITLES[row.kind]
        elif summary.by not in ROLL_UPS and row.kind not in ("span", "function"):
            title += f": {_TABLE_TITLES[row.kind].lower()}"
        groups.setdefault(title, []).append(row)
    if summary.by != "thread" and (threads := summary.threads):
        groups["Threads"] = threads
    # Spans are what their author wanted to see.
    for title in sorted(groups, key=lambda title: groups[title][0].kind not in ("span", "function")):
        yield {"title": title, **_table(summary, groups[title])}


def _table(summary: Summary, rows: list[Row]) -> dict[str, Any]:
    """Each column has a value for each row, and the reasons to doubt those that are inexact."""
    kind, present = rows[0].kind, measures_of(summary, rows)
    counted = "calls" if kind in _CALLED else "samples" if kind == "sample" else "events"
    statistics = STATISTICS if kind in _CALLED else STATISTICS[:2] if kind == "sample" else ("total",)
    columns = [_column("", "name", "text", [printable(row.name) for row in rows])]
    if kind != "host" and len({row.host for row in rows}) > 1:
        columns.append(_column("", "host", "text", [printable(row.host or "") for row in rows]))
    columns.append(_column("", counted, "count", [row.calls for row in rows]))
    for measure in present:
        cells = [row.cells.get(measure) for row in rows]
        values = [cell.statistics() if cell else {} for cell in cells]
        doubts = [cell.doubts if cell else 0 for cell in cells]
        unit, group = "time" if is_time(summary, measure) else "count", printable(label(measure))
        if measure in (*STATES, SWITCHES):
            columns.append(_column("scheduling", group, unit, [v.get("total") for v in values], doubts))
        elif is_counter(measure) or measure == TIME or any(map(_waits, rows)):
            shown = [s for s in statistics if (measure, s) != (ELAPSED, "self")]
            columns += [_column(group, s, unit, [v.get(s) for v in values], doubts) for s in shown]
    ratios = [r for r in summary.ratios if r.is_shown(present)]
    columns += [_ratio_column(ratio, rows) for ratio in ratios]
    return {
        "columns": columns,
        "caption": "An event has the counts since the one before it." * (kind == "event"),
    }


def _waits(row: Row) -> bool:
    return ELAPSED in row.cells and TIME in row.cells and row.cells[ELAPSED].total != row.cells[TIME].total


def _ratio_column(ratio: Ratio, rows: list[Row]) -> dict[str, Any]:
    values = [row.ratio(ratio) for row in rows]
    doubts = [
        0 if value is None else row.ratio_doubts(ratio) for row, value in zip(rows, values, strict=True)
    ]
    return _column("ratios", printable(ratio.heading), "ratio", values, doubts)


def _column(
    group: str, heading: str, unit: str, values: list[Any], doubts: list[int] | None = None
) -> dict[str, Any]:
    inexact = {row: reasons for row, reasons in enumerate(doubts or ()) if reasons}
    return {"group": group, "heading": heading, "unit": unit, "values": values, "doubts": inexact}
