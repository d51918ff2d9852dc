"""Connect the inputs of metrics and ratios to the counters of a report."""

from __future__ import annotations

from pmutrace.analysis import labels
from pmutrace.analysis.rows import CALLS, ELAPSED, OFF_CPU, TIME, Ratio
from pmutrace.events import identity
from pmutrace.metrics import builtin
from pmutrace.metrics.formula import INPUT, Formula

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterable

    from pmutrace.trace.model import Counter

DURATION = "duration_time"
_SCOPES = ("thread", "cpu", "sample")


def event_of(counter: Counter) -> str:
    """What a counter counts, whichever way it is spelt, without its modes."""
    return identity.split(labels.asked(counter))[0]


def is_time(counter: Counter) -> bool:
    return counter.field == OFF_CPU or event_of(counter) in ("task-clock", "cpu-clock")


def quotient(name: str, above: str, below: str) -> Ratio:
    return Ratio(name, (Formula([(INPUT, above), (INPUT, below), ("/", 0, 1)]),), is_quotient=True)


def known(counters: Iterable[Counter]) -> tuple[Ratio, ...]:
    """The built-in ratios of these counters. Both must have the same scope, kind of core and modes."""
    families: dict[tuple[str, str, str], dict[str, str]] = {}
    for counter in counters:
        event, modes = identity.split(labels.counted(counter))
        core, _, name = event.rstrip("/").rpartition("/")
        families.setdefault((counter.scope, core, modes), {}).setdefault(name, counter.field)
    found = [
        (name, fields[above], fields[below])
        for name, above, below in builtin.RATIOS
        for fields in families.values()
        if above in fields and below in fields
    ]
    names = [name for name, _, _ in found]
    return tuple(
        quotient(f"{name} ({above})" if names.count(name) > 1 else name, above, below)
        for name, above, below in found
    )


def bind(name: str, unit: str, formula: Formula, counters: Collection[Counter]) -> Ratio:
    """A metric whose inputs are identities or measures. It has a formula for each scope that has them all."""
    formulas = []
    for scope in _SCOPES:
        fields = measures_by_name([counter for counter in counters if counter.scope == scope], counters)
        if fields.keys() >= set(formula.inputs):
            times = (ELAPSED, TIME) if DURATION in formula.inputs else (ELAPSED,)
            formulas += [formula.renamed(fields | {DURATION: time}) for time in times]
    return Ratio(name, tuple(formulas), unit)


def measures_by_name(of_scope: Collection[Counter], counters: Collection[Counter]) -> dict[str, str]:
    """The measure that each input of a formula stands for."""
    fields = {CALLS: CALLS, TIME: TIME, ELAPSED: ELAPSED, DURATION: ELAPSED}
    fields |= {counter.field: counter.field for counter in counters}
    for identify in (labels.asked, labels.counted):
        fields |= {identify(counter): counter.field for counter in reversed(list(of_scope))}
    return fields
