"""`pmutrace.report`: a report's rows, which a notebook shows as a table."""

from __future__ import annotations

import html
import os
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.summary import summarize
from pmutrace.errors import Error
from pmutrace.reporting import formulas, selection, table

if TYPE_CHECKING:
    from collections.abc import Iterator

    from pmutrace.analysis.rows import Row
    from pmutrace.analysis.summary import Summary
    from pmutrace.reporting.columns import Group

_SHOWN_ROWS = 40


class Report(list[dict[str, Any]]):
    """The rows of `report --json`. Its other keys, such as `notes` and `lost`, are attributes."""

    def __init__(self, summary: Summary, rows: list[Row], hidden: int, most: int | None) -> None:
        facts = summary.as_json(rows)
        super().__init__(facts.pop("rows"))
        vars(self).update(facts)
        self._shown = (summary, rows, hidden, most)

    def __repr__(self) -> str:
        return "\n".join([*table.lines(*self._shown), *self._shown[0].damage])

    def _repr_html_(self) -> str:
        tables: list[str] = []

        def draw(names: Group, groups: list[Group]) -> list[str]:
            tables.extend(_html([names, *groups]))
            return []

        notes = filter(None, [*table.lines(*self._shown, draw=draw), *self._shown[0].damage])
        footer = "<br>".join(map(html.escape, notes))
        # Without these classes, Jupyter would take what lies between two dollar signs for mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(tables)}<p>{footer}</p></div>'


def _html(groups: list[Group]) -> Iterator[str]:
    columns = [column for group in groups for column in group.columns]
    sides = [f'style="text-align: {"left" if column.is_text else "right"}"' for column in columns]
    yield "<table><thead><tr>"
    for group in groups:
        yield f'<th colspan="{len(group.columns)}" style="text-align: center">{html.escape(group.title)}</th>'
    yield "</tr><tr>"
    yield from (f"<th {side}>{html.escape(c.heading)}</th>" for c, side in zip(columns, sides, strict=True))
    yield "</tr></thead><tbody>"
    for cells in zip(*(column.cells for column in columns), strict=True):
        yield "<tr>"
        yield from (f"<td {side}>{html.escape(cell)}</td>" for cell, side in zip(cells, sides, strict=True))
        yield "</tr>"
    yield "</tbody></table>"


def report(
    path: str | os.PathLike[str], by: str = "name", *, sort: str | None = None, top: int | None = None
) -> Report:
    """The rows of a trace's report, as a list of dicts. The arguments are as for the command."""
    if top is not None and top < 0:
        raise Error(f"top takes a number of rows, or 0 for all, not {top}")
    summary = summarize(os.path.expanduser(os.fsdecode(path)), by)
    for name in dict.fromkeys(metric.name for metric in summary.recorded):
        try:
            summary.extra_ratios += tuple(formulas.metrics(summary, name))
        except Error as error:
            summary.remarks[str(error).partition("\n")[0]] = None
    rows = selection.ordered(summary, sort)
    shown = rows[: top or None]
    return Report(summary, shown, len(rows) - len(shown), _SHOWN_ROWS if top is None else None)
