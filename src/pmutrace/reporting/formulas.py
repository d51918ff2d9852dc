"""What the names and formulas of `report -M` mean in a summary."""

from __future__ import annotations

from pmutrace.analysis import labels, ratios
from pmutrace.analysis.rows import CALLS
from pmutrace.errors import Error
from pmutrace.events import identity
from pmutrace.metrics import builtin, language
from pmutrace.metrics.formula import INPUT, NUMBER
from pmutrace.reporting.selection import find_measure

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.analysis.rows import Ratio
    from pmutrace.analysis.summary import Summary
    from pmutrace.metrics.formula import Formula


def metrics(summary: Summary, text: str) -> list[Ratio]:
    """The recorded metrics of that name or group, or else a formula. This machine's PMU is not asked."""
    key = builtin.key(text)
    recorded = [
        metric
        for metric in summary.recorded
        if key in map(builtin.key, (metric.name, *metric.groups.split(";"), *metric.name.split("/")[1:-1]))
    ]
    if len({metric.name for metric in recorded}) < len(recorded):
        raise Error(f"the metric {text!r} has different formulas in these traces: report each CPU's alone")
    if key and recorded:
        return [bound(summary, each.name, each.unit, language.parse(each.formula)) for each in recorded]
    formula = language.parse(builtin.FORMULAS.get(key, text), _Names(summary))
    if formula.problem:
        raise Error(f"cannot compute the metric {text!r}: {formula.problem}")
    return [bound(summary, text, "", formula)]


def bound(summary: Summary, name: str, unit: str, formula: Formula) -> Ratio:
    counters = summary.sources.values()
    metric = ratios.bind(name, unit, formula, counters)
    if not metric.formulas:
        held = ratios.measures_by_name(counters, counters)
        missing = (
            ", ".join(key for key in formula.inputs if key not in held) or "all its counters in one domain"
        )
        raise Error(f"the metric {name!r} needs {missing}, which the trace lacks: record with -M {name!r}")
    return metric


class _Names(language.Names):
    """A name is a counter or a time of the report, a recorded metric, or a built-in one."""

    def __init__(self, summary: Summary) -> None:
        super().__init__()
        self._summary, self._rows = summary, summary.rows
        self._recorded = {builtin.key(metric.name): metric for metric in summary.recorded}
        counters = summary.sources.values()
        self._identities = {labels.counted(c): labels.counted(c) for c in counters}
        self._identities |= {labels.asked(c): labels.asked(c) for c in counters}
        self._identities |= {identity.of_text(c.spec): labels.asked(c) for c in counters}

    def knows(self, name: str) -> bool:
        try:
            self.value(name)
        except Error:
            return False
        return True

    def value(self, name: str) -> int:
        add, key = self.builder.add, builtin.key(name)
        if key == ratios.DURATION:
            return add("/", add(INPUT, key), add(NUMBER, 1e9))
        if found := self._identities.get(identity.of_text(name)):
            return add(INPUT, found)
        if key == "calls":
            return add(INPUT, CALLS)
        if metric := self._recorded.get(key):
            stored = language.Names()
            stored.builder = self.builder
            return add("/", language.add(metric.formula, stored), language.add(metric.scale, stored))
        if key in builtin.FORMULAS:
            return language.add(builtin.FORMULAS[key], self)
        measure = find_measure(self._summary, self._rows, name)
        counter = self._summary.sources.get(measure)
        # The end of a field's name is not enough: `cycles` is not `ref-cycles`.
        if counter and builtin.key(name.replace(":", "_")) not in _labels(measure):
            raise Error(f"this report has no counter {name!r}: did you mean {measure!r}?")
        return add(INPUT, measure)


def _labels(field: str) -> tuple[str, str]:
    return field.lower(), field.lower().removeprefix("perf_thread_").removeprefix("perf_cpu_")
