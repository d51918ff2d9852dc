"""The timelines of a page, as columns."""

from __future__ import annotations

import os
from collections import Counter
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import ELAPSED, TIME
from pmutrace.analysis.timeline import BEGIN, CALLS, END, LANE, RATES, STACKS, STATES, TAG
from pmutrace.reporting.page import slices
from pmutrace.reporting.page.packing import Numbers
from pmutrace.reporting.page.reading import MOST_INTERVALS, MOST_SLICES
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.analysis.timeline import Timeline
    from pmutrace.reporting.page.frames import Frames

_LEAST_INTERVALS = 50


def short_names(paths: Sequence[str]) -> list[str]:
    """The paths without the folders that all of them start with."""
    paths = [os.path.abspath(path) for path in paths]
    shared = os.path.commonpath([os.path.dirname(path) for path in paths]) if paths else ""
    return [os.path.relpath(path, shared) for path in paths]


def of(timelines: Sequence[Timeline], frames: Frames, detail: float) -> dict[str, Any]:
    """The timelines share the limits on intervals and slices. `detail`, from 0 to 1, scales those limits."""
    names = short_names([timeline.trace for timeline in timelines])
    has_hosts = len({timeline.host for timeline in timelines}) > 1
    sizes = [len(timeline.column(RATES, LANE)) for timeline in timelines]
    lines: dict[tuple[str, str], int] = {("", ""): 0}
    found = []
    for timeline, name, share in zip(timelines, names, _shares(sizes, MOST_INTERVALS), strict=True):
        most = max(_LEAST_INTERVALS, int(detail * share * MOST_INTERVALS))
        timeline.shrink(most)
        label = f"{name} on {timeline.host or 'an unknown host'}" if has_hosts else name
        start = datetime.fromtimestamp(timeline.first // 10**9, UTC)
        found.append(
            {
                "label": visible(label),
                "host": visible(timeline.host),
                "start": f"{start:%Y-%m-%d %H:%M:%S}.{timeline.first % 10**9:09} UTC",
                "epoch": str(timeline.first),
                "length": max(1, timeline.last - timeline.first),
                "lanes": [lane._asdict() | {"name": visible(lane.name)} for lane in timeline.lanes],
                "rates": _intervals(timeline, RATES),
                "readings": {
                    m: _readings(timeline, m) for m in timeline.measures if m not in (ELAPSED, TIME)
                },
                "states": _intervals(timeline, STATES),
                "stacks": _intervals(timeline, STACKS, frames.places(timeline.stacks)),
                "lines": _lines(timeline, lines, most // 2),
                "slices": slices.of(timeline, int(detail * share * MOST_SLICES)),
            }
        )
    named = [{"name": visible(name), "function": visible(function)} for name, function in lines]
    return {"traces": found, "lines": named}


def _shares(sizes: Sequence[int], room: int) -> list[float]:
    """Each timeline's share of `room`. They are equal, but what a small one leaves goes to larger ones."""
    shares, left, waiting = {}, 1.0, len(sizes)
    for size, count in sorted(Counter(sizes).items()):
        shares[size] = left / waiting
        left -= count * min(shares[size], 2 * size / room)
        waiting -= count
    return [shares[size] for size in sizes]


def _intervals(
    timeline: Timeline, table: int, tags: Sequence[int] = (), first: int | None = None
) -> dict[str, Any]:
    first = timeline.first if first is None else first
    begins, ends, numbers = (timeline.column(table, word) for word in (BEGIN, END, TAG))
    measures = [TIME] if table == STATES else [measure for measure in timeline.measures if measure != ELAPSED]
    return {
        "lane": Numbers(timeline.column(table, LANE)),
        "tag": Numbers([tags[number] for number in numbers] if tags else numbers),
        "begin": Numbers([max(0, begin - first) for begin in begins]),
        "length": Numbers(list(map(int.__sub__, ends, begins))),
        "calls": Numbers(timeline.column(table, CALLS)),
        "amounts": {measure: Numbers(timeline.amounts(table, measure)) for measure in measures},
        "inexact": {measure: Numbers(timeline.inexact(table, measure)) for measure in measures},
    }


def _readings(timeline: Timeline, measure: str) -> dict[str, Numbers]:
    first, last = [0] * len(timeline.lanes), [0] * len(timeline.lanes)
    for lane, times in timeline.readings(measure).items():
        first[lane], last[lane] = (max(0, time - timeline.first) for time in times)
    return {"first": Numbers(first), "last": Numbers(last)}


def _lines(timeline: Timeline, known: dict[tuple[str, str], int], most: int) -> dict[str, Any] | None:
    if (lines := timeline.lines) is None:
        return None
    lines.shrink(most)
    keys = [timeline.functions.get(name, ("", "")) for _, name in lines.stacks]
    found = _intervals(lines, STACKS, [known.setdefault(key, len(known)) for key in keys], timeline.first)
    places = {lane[:2]: at for at, lane in enumerate(timeline.lanes)}
    lanes = [places.get(lane[:2], 0) for lane in lines.lanes]
    return found | {"lane": Numbers([lanes[lane] for lane in lines.column(STACKS, LANE)])}
