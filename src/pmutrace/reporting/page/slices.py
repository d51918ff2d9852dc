"""The single spans and calls that a page holds, as columns."""

from __future__ import annotations

import heapq
from collections import Counter
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.rows import TIME
from pmutrace.reporting.page.packing import Numbers
from pmutrace.syntax.escapes import visible

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pmutrace.analysis.slices import Slices
    from pmutrace.analysis.timeline import Timeline

_Pick = tuple["Slices", int]
_EXACT, _INEXACT, _NOT_COUNTED, _CAUSED_INEXACT = range(4)  # as in scripts/slices.js
_MAX_VALUE = 200
_FOR_EACH_NAME = 8


def _distinct(parts: Sequence[Slices]) -> list[_Pick]:
    """Where channels recorded the same work, a name's slices are from the one that has most."""
    keys = [
        [(part.group, kind, name) for kind, name in zip(part.kind, _names(part), strict=True)]
        for part in parts
    ]
    counts = sorted((count, at, key) for at, each in enumerate(keys) for key, count in Counter(each).items())
    source = {key: at for _, at, key in counts}
    return [
        (parts[at], row) for at, each in enumerate(keys) for row, key in enumerate(each) if source[key] == at
    ]


def _names(part: Slices) -> list[str]:
    texts = {index: part.texts[index] for index in set(part.name)}
    return [texts[index] for index in part.name]


def _choose(picks: list[_Pick], measures: Sequence[str], most: int) -> list[_Pick]:
    """The costliest for each counter, the slowest of each name, and then the longest."""
    if len(picks) <= most:
        return picks
    kept: set[int] = set()
    counters = [measure for measure in measures if measure != TIME]
    for counter in counters:
        costs = [part.caused[counter][row] if counter in part.caused else 0 for part, row in picks]
        kept.update(heapq.nlargest(most // 4 // len(counters), range(len(picks)), key=costs.__getitem__))
    lengths = [part.end[row] - part.begin[row] for part, row in picks]
    longest = sorted(range(len(picks)), key=lengths.__getitem__, reverse=True)
    seen: Counter[tuple[int, int]] = Counter()
    for at in longest:
        part, row = picks[at]
        seen[name := (id(part), part.name[row])] += 1
        if seen[name] <= _FOR_EACH_NAME and len(kept) < most // 2:
            kept.add(at)
    kept.update([at for at in longest if at not in kept][: most - len(kept)])
    return [picks[at] for at in sorted(kept)]


def _fields(part: Slices, row: int) -> tuple[str, ...]:
    values = {name: str(value) for name, value in part.fields_of(row).items()} if part.fields else {}
    return tuple(
        f"{name} = {text[:_MAX_VALUE]}{'…' if text[_MAX_VALUE:] else ''}" for name, text in values.items()
    )


def _status(part: Slices, row: int, measure: str) -> int:
    if measure not in part.bits or part.absent[row] & part.bits[measure]:
        return _NOT_COUNTED
    if part.inexact[row] & part.bits[measure]:
        return _INEXACT
    return _CAUSED_INEXACT if part.caused_inexact[row] & part.bits[measure] else _EXACT


def of(timeline: Timeline, most: int) -> dict[str, Any]:
    parts = [part for part, _ in timeline.slices]
    measures = list(dict.fromkeys(measure for part in parts for measure in part.bits))
    found = _distinct(parts)
    picks = _choose(found, measures, most)
    picks = sorted(picks, key=lambda pick: (pick[0].begin[pick[1]], pick[0].depth[pick[1]]))
    lanes = {lane.number: at for at, lane in enumerate(timeline.lanes) if lane.kind == "thread"}
    tids = {id(part): renumbered for part, renumbered in timeline.slices}
    names: dict[str, int] = {}
    field_lists: dict[tuple[str, ...], int] = {}
    tasks: dict[tuple[int, int], int] = {}
    open_until: dict[tuple[int, ...], int] = {}

    def column(value: Callable[[Slices, int], int]) -> Numbers:
        return Numbers([value(part, row) for part, row in picks])

    def amounts(table: str, key: str) -> list[int]:
        columns = {id(part): getattr(part, table).get(key) for part in parts}
        return [0 if (values := columns[id(part)]) is None else values[row] for part, row in picks]

    def task(part: Slices, row: int) -> int:
        return part.task[row] and tasks.setdefault((id(part), part.task[row]), len(tasks) + 1)

    def is_nested(part: Slices, row: int) -> bool:
        key = (id(part), part.tid[row], part.task[row], part.name[row])
        if key in open_until and part.begin[row] < open_until[key]:
            return True
        open_until[key] = part.end[row]
        return False

    totals = {measure: amounts("total", measure) for measure in measures}
    return {
        "lane": column(lambda part, row: lanes.get(tids[id(part)].get(part.tid[row], part.tid[row]), 0)),
        "name": column(lambda part, row: names.setdefault(part.texts[part.name[row]], len(names))),
        "kind": column(lambda part, row: part.kind[row]),
        "fields": column(lambda part, row: field_lists.setdefault(_fields(part, row), len(field_lists))),
        "task": column(task),
        "depth": column(lambda part, row: part.depth[row]),
        "begin": column(lambda part, row: max(0, part.begin[row] - timeline.first)),
        "length": column(lambda part, row: part.end[row] - part.begin[row]),
        "unfinished": column(lambda part, row: part.unfinished[row]),
        "isNested": column(is_nested),
        "total": {measure: Numbers(totals[measure]) for measure in measures},
        "own": {measure: Numbers(amounts("own", measure)) for measure in measures},
        "more": {m: Numbers(list(map(int.__sub__, amounts("caused", m), totals[m]))) for m in measures},
        "status": {m: Numbers([_status(part, row, m) for part, row in picks]) for m in measures},
        "waits": {name: Numbers(amounts("waits", name)) for name in {w: 0 for p in parts for w in p.waits}},
        "hasInexactWaits": column(lambda part, row: bool(part.wait_marks(row))),
        "reasons": column(
            lambda part, row: part.reasons[row] | part.caused_reasons[row] | part.wait_marks(row)
        ),
        "names": list(map(visible, names)),
        "fieldLists": [list(map(visible, fields)) for fields in field_lists],
        "dropped": sum(part.dropped for part in parts) + len(found) - len(picks),
    }
