"""Match the counters of several traces by what they count, since the names of their fields may differ."""

from __future__ import annotations

from pmutrace.events import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable, Mapping
    from typing import Any

    from pmutrace.analysis.tree import Node
    from pmutrace.trace.model import Counter


def asked(counter: Counter) -> str:
    """The identity of the counter that was asked for. Older traces and LTTng's have only a spec."""
    return counter.identity or _from_spec(counter)


def counted(counter: Counter) -> str:
    """The identity of what was counted. It differs from `asked` if the kernel denied counting kernel mode."""
    return identity.narrowed(asked(counter)) if counter.user_only else asked(counter)


def are_same(one: Counter, other: Counter, *, as_asked: bool = False) -> bool:
    if not (one.identity and other.identity):
        one, other = one._replace(identity=""), other._replace(identity="")
    return counted(one) == counted(other) or (as_asked and asked(one) == asked(other))


def fit(
    known: Mapping[str, Counter], counters: Collection[Counter], *, join: bool, as_asked: bool = False
) -> dict[str, str]:
    """Map old names to new ones, for each of `counters` that has the name of a different known counter.

    With `join`, a counter that is known under another name gets that name too.
    """
    names: dict[str, str] = {}
    own = {counter.field for counter in counters}
    for counter in counters:
        same_name = known.get(counter.field)
        if same_name and are_same(same_name, counter, as_asked=as_asked):
            continue
        free = (k for k in known.values() if k.scope == counter.scope and k.field not in own)
        if join and (same_counter := next((k for k in free if are_same(k, counter)), None)):
            names[counter.field] = same_counter.field
            own.add(same_counter.field)
        elif same_name:
            names[counter.field] = f"{counter.field} ({counted(counter)})"
    return names


def remarks(known: Mapping[str, Counter], names: Mapping[str, str]) -> dict[str, None]:
    return dict.fromkeys(
        f"{old} is {counted(known[old])} in one trace and another counter in another, shown as {new}"
        if old in known
        else f"{old} is the same counter as {new}, and is shown as that"
        for old, new in names.items()
    )


def rename(names: Mapping[str, str], tables: Iterable[dict[str, Any]], tree: Node) -> None:
    """Rename measures in place: in dicts that have them as keys, and in a call tree."""
    nodes = [node for _, node in tree.walk()]
    for table in {id(table): table for table in (*tables, *(node.own for node in nodes))}.values():
        renamed = {names.get(measure, measure): value for measure, value in table.items()}
        table.clear()
        table.update(renamed)
    for node in nodes:
        node.inexact = {names.get(measure, measure) for measure in node.inexact}


def _from_spec(counter: Counter) -> str:
    is_lttngs_raw = counter.spec.startswith("raw-r")
    return identity.of_text(counter.spec.split("-")[1] if is_lttngs_raw else counter.spec)
