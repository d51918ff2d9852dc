"""Find the columns that options name, to sort rows by them."""

from __future__ import annotations

import re

from pmutrace.analysis import rows as measures
from pmutrace.analysis.plan import field_name
from pmutrace.analysis.ratios import quotient
from pmutrace.analysis.rows import STATISTICS, Ratio, is_counter, label
from pmutrace.errors import Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary

_TIMES = (measures.TIME, measures.ELAPSED, *measures.STATES, measures.SWITCHES)
_MODIFIERS = r"(:[ukhpPGHSDIWeb]+/?|/[ukhpPGHSDIWeb]+)$"
_OTHER_HEADINGS = ("samples", "events")  # of the column of calls


def measures_of(summary: Summary, rows: list[Row]) -> list[str]:
    """The measures that any of the rows has: counters in the order recorded, then times."""
    present = {measure for row in rows for measure in row.cells}
    return [measure for measure in (*summary.counters, *_TIMES) if measure in present]


def _plain(text: str) -> str:
    return field_name(text).lower()


def _matches(summary: Summary, known: list[str], text: str) -> list[str]:
    counters, name = list(filter(is_counter, known)), _plain(text)
    ending = f"_{name.removeprefix('perf_')}"
    return (
        [measure for measure in known if _plain(measure) == name]
        or [c for c in counters if _plain(summary.sources[c].spec) == name or _plain(c).endswith(ending)]
        or [c for c in counters if f"_{_plain(re.sub(_MODIFIERS, '', c))}".endswith(ending)]
    )


def find_measure(summary: Summary, rows: list[Row], text: str) -> str:
    """A counter can be named by its field, its context or its event, with or without its modifiers."""
    known = measures_of(summary, rows) or [*summary.counters, *_TIMES]
    found = _matches(summary, known, text)
    if len(found) == 1:
        return found[0]
    cause = f"{text!r} could be several counters" if found else f"this report has no counter {text!r}"
    raise Error(f"{cause}: choose from {', '.join(map(label, found or known))}")


def ratio(summary: Summary, text: str) -> Ratio:
    """The ratio that ``A/B`` means."""
    if text.count("/") != 1:
        raise Error(
            f"a ratio is two counters with one '/' between them, such as page-faults/time, not {text!r}"
        )
    rows = summary.rows
    above, below = (find_measure(summary, rows, side) for side in text.split("/"))
    return quotient("/".join(side.strip() for side in text.split("/")), above, below)


def _value(measure: str, statistic: str) -> Callable[[Row], float | None]:
    def value(row: Row) -> float | None:
        cell = row.cells.get(measure)
        if cell is None or statistic == "total":
            return cell and cell.total
        if statistic == "caused":
            return cell.caused
        return cell.own if statistic == "self" else cell.statistics()[statistic]

    return value


def _keys(summary: Summary, rows: list[Row], text: str | None) -> list[Callable[[Row], float | None]]:
    usual = measures_of(summary, rows)
    if text is None:
        # Most frames of a stack have no self count.
        totals = usual if all(row.kind == "sample" for row in rows) else []
        return [*(_value(measure, "self") for measure in usual), *(_value(m, "total") for m in totals)]
    if _plain(text) == "name":
        return []
    if _plain(text) == "calls":
        return [lambda row: row.calls]
    for known in summary.ratios:
        if _plain(text) in (_plain(known.name), "ipc" if known.name == "instructions per cycle" else None):
            return [lambda row: row.ratio(known)]  # noqa: B023
    if _plain(text) in _OTHER_HEADINGS and not _matches(summary, usual, text):
        return [lambda row: row.calls]
    statistic, _, rest = text.partition(":")
    if _plain(statistic) not in (*STATISTICS, "caused"):
        try:
            return [_value(find_measure(summary, rows, text), "total")]
        except Error as error:
            others = ["name", "calls", *(known.name for known in summary.ratios)]
            raise Error(f"{error}\n  --sort also takes {', '.join(map(repr, others))}") from None
    return [
        _value(measure, _plain(statistic))
        for measure in ([find_measure(summary, rows, rest)] if rest else usual)
    ]


def ordered(summary: Summary, key: str | None = None) -> list[Row]:
    """The rows, largest first. Those that lack the value come last. The default key is the self counts."""
    rows = sorted(summary.rows, key=lambda row: (row.name, row.kind, row.host or "", row.pid or 0))
    keys = _keys(summary, rows, key)
    return sorted(rows, key=lambda row: [1 if (value := get(row)) is None else -value for get in keys])
