"""The slowest, or the costliest, single spans of a summary."""

from __future__ import annotations

import time

from pmutrace.analysis.rows import CALL_KINDS, ELAPSED, TIME, WAITS, is_counter, label
from pmutrace.errors import Error
from pmutrace.reporting import selection, table
from pmutrace.reporting.columns import Column, Group, amount, lay_out, printable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from pmutrace.analysis.slices import Slices
    from pmutrace.analysis.summary import Summary

_MAX_VALUE = 60  # characters of a field, in the table


def find(summary: Summary, count: int, key: str | None) -> list[dict[str, Any]]:
    """The spans with the largest `elapsed`, or the largest `caused` of the counter `key`, as rows of JSON."""
    measure = ELAPSED
    if key is not None:
        measure = selection.find_measure(summary, summary.rows, key.strip().removeprefix("caused:"))
        if not is_counter(measure) and measure not in (ELAPSED, TIME):
            raise Error(f"single spans have no {label(measure)}: sort them by elapsed, time or a counter")
    ranked = [
        (-size, slices.begin[row], place, row)
        for place, slices in enumerate(summary.slices)
        for row, size in enumerate(_sizes(slices, measure))
    ]
    found: dict[object, dict[str, Any]] = {}
    for _, _, place, row in sorted(ranked):
        slices = summary.slices[place]
        # Channels that saw the same span give it the same id.
        is_span = CALL_KINDS[slices.kind[row]] == "span"
        identity = (slices.group, slices.id[row], None if is_span else place)
        if identity in found:
            _add_counters(found[identity], slices.as_json(row))
        elif len(found) < count:
            found[identity] = slices.as_json(row)
    return list(found.values())


def _sizes(slices: Slices, measure: str) -> list[int]:
    if measure == ELAPSED:
        return [end - begin for begin, end in zip(slices.begin, slices.end, strict=True)]
    return list((slices.total if measure == TIME else slices.caused).get(measure, ()))


def _add_counters(span: dict[str, Any], other: dict[str, Any]) -> None:
    """Give a span the counters that only another channel recorded, and their reasons for being inexact."""
    added = [counter for counter in other["total"] if counter not in span["total"]]
    for figure in ("total", "self", "caused"):
        span[figure] = other[figure] | span[figure]
    for key in (*added, "caused") if added else ():
        if key in other["inexact"]:
            span["inexact"][key] = list(dict.fromkeys(span["inexact"].get(key, []) + other["inexact"][key]))


def lines(summary: Summary, rows: list[dict[str, Any]]) -> Iterator[str]:
    if rows:
        heading = " or ".join(sorted({row["kind"] for row in rows}, reverse=True))
        names = Column(heading, [printable(row["name"]) for row in rows], is_text=True)
        yield from lay_out(Group("", [names]), list(_groups(summary, rows)))
        yield ""
    yield f"{summary.events:,} events, {summary.lost:,} lost"
    yield from table.legend(reason for row in rows for each in row["inexact"].values() for reason in each)
    yield from (f"note: {printable(note)}" for note in summary.notes)
    if not rows:
        yield "note: there is no span or call to list"


def _groups(summary: Summary, rows: list[dict[str, Any]]) -> Iterator[Group]:
    def column(heading: str, key: str, member: str, is_time: bool = True) -> Column:
        """The values of `row[key][member]`. Either of the two names can be a key of `row["inexact"]`."""
        cells = []
        for row in rows:
            is_inexact = key in row["inexact"] or member in row["inexact"]
            cells.append(amount(row.get(key, {}).get(member), is_time=is_time, is_inexact=is_inexact))
        return Column(heading, cells)

    times = [column("elapsed", "elapsed", "total")]
    if any(row["time"]["total"] != row["elapsed"]["total"] for row in rows):
        times.append(column("time", "time", "total"))
    yield Group("", times)
    for counter in summary.counters:
        if any(counter in row["total"] for row in rows):
            differs = any(
                row["caused"].get(counter) != row["total"].get(counter) or "caused" in row["inexact"]
                for row in rows
            )
            is_time = table.is_time(summary, counter)
            keys = ("total", "caused") if differs else ("total",)
            yield Group(printable(counter), [column(key, key, counter, is_time) for key in keys])
    if waits := [name for name in WAITS if any(row.get("waits", {}).get(name) for row in rows)]:
        yield Group("waits", [column(name, "waits", name) for name in waits])
    places = [Column("began", [_time_of_day(row["begin"]) for row in rows])]
    yield Group("", [*places, Column("tid", [str(row["tid"]) for row in rows])])
    if any(row["fields"] for row in rows):
        yield Group("", [Column("fields", [_fields(row["fields"]) for row in rows], is_text=True)])


def _time_of_day(timestamp: int) -> str:
    """In a form that --begin accepts."""
    seconds, nanoseconds = divmod(timestamp, 10**9)
    return f"{time.strftime('%H:%M:%S', time.localtime(seconds))}.{nanoseconds // 1000:06}"


def _fields(fields: dict[str, Any]) -> str:
    words = []
    for name, value in fields.items():
        text = str(value)
        words.append(f"{name}={text if len(text) <= _MAX_VALUE else text[: _MAX_VALUE - 3] + '...'}")
    return printable(" ".join(words))
