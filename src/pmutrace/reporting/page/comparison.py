"""What the page of a comparison holds."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import REASONS, TIME, label
from pmutrace.analysis.tree import Node
from pmutrace.reporting.page import content, traces
from pmutrace.reporting.page.document import Page
from pmutrace.reporting.page.frames import Frames
from pmutrace.reporting.page.packing import pack
from pmutrace.reporting.page.tables import ALL_REASONS, column
from pmutrace.reporting.table import is_time
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pmutrace.reporting.difference import Change, Comparison


def of(compared: Comparison, paths: Sequence[str]) -> Page:
    old, new = compared.old, compared.new
    measures = compared.measures or [TIME]
    both = Node()
    _add_tree(new.tree, both, str, {})
    _add_tree(old.tree, both, _old, compared.matching.new_names)
    frames = Frames(both)
    weighed = [measure for measure in measures if compared.counts_alike(measure)]
    tree = frames.as_data(measures) | {"before": frames.counts(measures, _old)}
    for side in ("own", "before"):
        # If the two traces counted different things, the flame graph gets zeros and stays empty.
        tree[side] |= frames.counts([m for m in measures if m not in weighed], lambda _: "")
    data = {
        "by": new.by,
        "measures": content.describe_measures(new, measures),
        "tree": tree,
        "tables": [table for measure in measures if (table := _table(compared, measure))],
        "hiddenRows": 0,
        "reasons": ALL_REASONS,
        "advice": content.advice(new)
        | {"table": "Nothing to compare: the traces have no rows with this count."},
        "traces": [],
        "lines": [],
    }
    tally, *notes = (line.removeprefix("note: ") for line in compared.footer())
    title = " → ".join(traces.short_names(paths))
    return Page(title, tally, False, notes, old.damage + new.damage, pack(data), is_comparison=True)


def _old(measure: str) -> str:
    return f"(old {measure})"


def _add_tree(tree: Node, both: Node, key: Callable[[str], str], new_names: dict[str, str]) -> None:
    """Add a tree's counts to another, under the keys of its side."""
    pending = [(tree, both)]
    while pending:
        node, into = pending.pop()
        into.kind, into.site = into.kind or node.kind, into.site or node.site
        into.inexact |= node.inexact
        for measure, count in node.own.items():
            into.own[key(measure)] = into.own.get(key(measure), 0) + count
        pending += [(child, into.child(new_names.get(name, name))) for name, child in node.children.items()]


def _table(compared: Comparison, measure: str) -> dict[str, Any] | None:
    changes: list[Change] = [change for change in compared.changes if change.measure == measure]
    if not changes:
        return None
    unit, group = "time" if is_time(compared.new, measure) else "count", visible(label(measure))
    marks = [sum(1 << list(REASONS).index(reason) for reason in change.reasons) for change in changes]
    columns = [column("", "name", "text", [visible(change.name) for change in changes])]
    for counted in sorted({change.counted for change in changes}):
        columns += [
            column(counted, "old", "count", [c.old_calls if c.counted == counted else None for c in changes]),
            column(counted, "new", "count", [c.new_calls if c.counted == counted else None for c in changes]),
        ]
    columns += [
        column(group, "old", unit, [change.old for change in changes], marks),
        column(group, "new", unit, [change.new for change in changes], marks),
        column(group, "change", unit, [change.difference for change in changes], marks, is_change=True),
        column(group, "%", "percent", [change.percent for change in changes], marks, is_change=True),
        column(group, "verdict", "text", [change.marked_verdict for change in changes]),
    ]
    return {"title": "Changes", "caption": "", "holds": "other", "measure": measure, "columns": columns}
