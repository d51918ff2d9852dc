"""What the page of a report holds. Its size is bounded, however many events there are."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import OFF_CPU, TIME, label
from pmutrace.reporting import table
from pmutrace.reporting.page import tables, traces
from pmutrace.reporting.page.document import Page
from pmutrace.reporting.page.frames import Frames
from pmutrace.reporting.page.packing import pack
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary

_MOST_BYTES = 16_000_000
_LEAST_DETAIL = 0.01
_TRACES_IN_TITLE = 3
_NO_EVENTS = (
    "This trace has no events. Put pmutrace.span() around some work, or record calls with --calls, "
    "stacks with -g, or kernel events with -e."
)
_NO_THREADS = "No event says its thread or CPU. Record with -t vtid, or with -e sched:sched_switch."
_NO_STACKS = (
    "This trace has no spans, calls or stacks. Put pmutrace.span() around some work, "
    "or record with --calls or -g."
)
_NO_COUNTERS = (
    "this trace has no counters, so only time is shown: record with one, such as -t perf:thread:page-faults"
)


def of(summary: Summary, rows: list[Row], paths: Sequence[str]) -> Page:
    measures = [*summary.counters, TIME]
    frames = Frames(summary.tree)
    data = {
        "by": summary.by,
        "measures": describe_measures(summary, measures),
        "tree": frames.as_data(measures),
        "tables": list(tables.of(summary, rows)),
        "hiddenRows": len(summary.rows) - len(rows),
        "reasons": tables.ALL_REASONS,
        "advice": advice(summary),
    }
    timelines = [timeline for timeline in summary.timelines if len(timeline.lanes) > 1]
    detail = 1.0
    while True:  # Give the timelines less detail until the page is small enough.
        packed = pack(data | traces.of(timelines, frames, detail))
        if len(packed) <= _MOST_BYTES or detail <= _LEAST_DETAIL:
            break
        detail *= min(0.5, _MOST_BYTES / len(packed))
    names = traces.short_names(paths)
    title = f"{len(names):,} traces" if len(names) > _TRACES_IN_TITLE else ", ".join(names) or "report"
    facts = f"{summary.events:,} events · {summary.lost:,} lost"
    return Page(title, facts, bool(summary.lost), _notes(summary, rows), summary.damage, packed)


def describe_measures(summary: Summary, measures: Sequence[str]) -> list[dict[str, Any]]:
    sampled = {name for name, counter in summary.sources.items() if counter.scope == "sample"}
    sampled.discard(OFF_CPU)  # A sample is a point in time, but a wait has a length.
    return [
        {"key": m, "label": visible(label(m)), "isTime": table.is_time(summary, m), "isSampled": m in sampled}
        for m in measures
    ]


def advice(summary: Summary) -> dict[str, str]:
    if not summary.events:
        return {"timeline": _NO_EVENTS, "flame": "No stacks.", "table": "No rows."}
    return {"timeline": _NO_THREADS, "flame": _NO_STACKS, "table": "No rows."}


def _notes(summary: Summary, rows: list[Row]) -> list[str]:
    hidden = len(summary.rows) - len(rows)
    notes = [note.removeprefix("note: ") for note in table.notes(summary, rows, hidden)]
    if hidden:
        notes.append(f"--top left {hidden:,} more rows out of the table; the graphs have them all")
    if summary.events and not summary.counters:
        notes.append(_NO_COUNTERS)
    return notes
