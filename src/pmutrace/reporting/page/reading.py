"""Fold a trace into all that its page shows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pmutrace.analysis.slices import Wanted
from pmutrace.analysis.summary import summarize

if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace.analysis.summary import Summary
    from pmutrace.analysis.window import Choice, Window

MOST_INTERVALS = 160_000  # in each table
MOST_SLICES = 80_000


def read(
    folder: str,
    by: str = "name",
    *,
    progress: Callable[[int], object] | None = None,
    window: Choice | Window | None = None,
) -> Summary:
    slices = Wanted(most=MOST_SLICES // 2, costliest=1000)
    summary = summarize(
        folder, by, tree=True, buckets=MOST_INTERVALS, slices=slices, progress=progress, window=window
    )
    if summary.by == "name" and any(
        row.kind == "sample" and row.site and row.site.line for row in summary.rows
    ):
        by_line = summarize(
            folder, "frame:line", tree=True, buckets=MOST_INTERVALS, window=window, splits_lines=True
        )
        _add_lines(summary, by_line)
    return summary


def _add_lines(summary: Summary, by_line: Summary) -> None:
    sites = [(row.name, row.site) for row in by_line.rows if row.site]
    functions = {name: (site.place, site.function) for name, site in sites if site.line and site.function}
    lines = {timeline.host: timeline for timeline in by_line.timelines}
    for timeline in summary.timelines:
        timeline.lines, timeline.functions = lines[timeline.host], functions
        timeline.lines.forget_callers()
