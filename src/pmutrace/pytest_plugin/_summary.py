"""The table of counts at the end of a run."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from pmutrace.pytest_plugin import _baseline, _events, _naming, _verdict
from pmutrace.pytest_plugin._verdict import Row

if TYPE_CHECKING:
    import pytest

    from pmutrace.pytest_plugin._settings import Settings

_HEADINGS = ("test", "event", "old", "new", "change", "noise", "budget", "")
_ALIGNMENTS = "<<>>>>><"
_COLOURS = {
    _verdict.OVER_BUDGET: "red",
    _verdict.WORSE: "red",
    _verdict.BETTER: "green",
    _verdict.NOT_COMPARED: "yellow",
    _verdict.NOT_COUNTED: "yellow",
}


def show(terminal: pytest.TerminalReporter, settings: Settings, data: list[dict[str, Any]]) -> None:
    rows = sorted((Row(**row) for row in data), key=lambda row: row.test)
    terminal.section("counters, per call")
    _table(terminal, [row for row in rows if row.required or row.value is not None])
    for note in dict.fromkeys(f"{row.event}: {row.note}" for row in rows if row.note):
        terminal.line(note)
    for warning in _warnings(settings, rows):
        terminal.line(f"WARNING: {warning}", yellow=True, bold=True)


def _table(terminal: pytest.TerminalReporter, rows: list[Row]) -> None:
    if not rows:
        terminal.line("no test counted anything")
        return
    cells = [_HEADINGS, *map(_cells, rows)]
    widths = [max(map(len, column)) if any(column[1:]) else 0 for column in zip(*cells, strict=True)]
    for line in cells:
        shown = zip(line, _ALIGNMENTS, widths, strict=True)
        text = "  ".join(f"{cell:{alignment}{width}}" for cell, alignment, width in shown if width)
        colour = _COLOURS.get(line[-1])
        terminal.line(text.rstrip(), **{colour: True} if colour else {"bold": line is _HEADINGS})


def _cells(row: Row) -> tuple[str, ...]:
    def number(value: float | None) -> str:
        return "" if value is None else f"{value:,}"

    event = f"{row.event} (user mode)" if row.user_only else row.event
    new, noise = ("-", "") if row.value is None else (number(row.value), number(row.noise))
    return row.test, event, number(row.old), new, row.change, noise, number(row.limit), row.verdict


def _warnings(settings: Settings, rows: list[Row]) -> list[str]:
    warnings = []
    if settings.mismatch:
        warnings.append(
            f"nothing was compared: the baseline {settings.compare} is from {settings.mismatch}; "
            "save one here with --counters-save"
        )
    elif settings.baseline and rows and all(row.old is None for row in rows):
        warnings.append(f"nothing was compared: the baseline {settings.compare} has none of these counts")
    warnings += _about_the_hash_seed(settings, rows)
    counted: dict[str, list[Row]] = {}
    for row in rows:
        if row.value is not None:
            counted.setdefault(_naming.owner(row.test), []).append(row)
    for test, figures in counted.items():
        if not any(row.value for row in figures):
            warnings.append(
                f"nothing guards {test}: every figure is 0, and may stay 0 with much more work; "
                f"give it a larger input, or count something else, such as {' and '.join(_events.GAUGES)}"
            )
    if rows and (sys.gettrace() or sys.getprofile()):
        warnings.append("a coverage tool, debugger or profiler is active, and its work is in the counts")
    return warnings


def _about_the_hash_seed(settings: Settings, rows: list[Row]) -> list[str]:
    old, seed = settings.baseline, _baseline.HASH_SEED
    if not rows or not (old or settings.save or any(row.event in _events.GAUGES for row in rows)):
        return []
    why = "the hash seed can change the work that code does"
    if old and old.hash_seed is not None and old.hash_seed != seed:
        here = "unset" if seed is None else seed
        return [f"PYTHONHASHSEED is {here}, and was {old.hash_seed} for the baseline; {why}, so use the same"]
    if seed is None:
        return [f"PYTHONHASHSEED is unset or random; {why}, so set it, as in PYTHONHASHSEED=0"]
    if old and old.hash_seed is None and old.version > 1:
        return [f"PYTHONHASHSEED was unset for the baseline; {why}, so save it again"]
    return []
