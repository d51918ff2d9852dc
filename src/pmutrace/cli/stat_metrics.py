"""The rows that `stat -M` adds: each metric's value, from the rows of its counters."""

from __future__ import annotations

from pmutrace.counting import kinds
from pmutrace.counting.rows import MetricRow
from pmutrace.events.machine import Machine
from pmutrace.metrics.formula import DIVIDES_BY_ZERO
from pmutrace.metrics.resolver import Resolver
from pmutrace.metrics.schedule import Schedule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.counting.readings import Reading
    from pmutrace.counting.rows import Row
    from pmutrace.counting.targets import Target
    from pmutrace.events.event import Event
    from pmutrace.metrics.resolver import Metric


def schedule(texts: list[str], topdown: bool, cpus: Sequence[int], events: list[Event]) -> Schedule:
    """Add to `events` those that the metrics need."""
    resolver = Resolver(Machine(), cpus)
    return Schedule(resolver.many([*texts, resolver.topdown()] if topdown else texts), events)


def rows_of(plan: Schedule, rows: list[Row]) -> list[MetricRow]:
    """A row for each metric at each place. A time such as duration_time serves every place."""
    places: dict[object, Target | None] = {}
    readings: dict[tuple[object, int], list[Reading]] = {}
    for row in rows:
        place: object = row.target and (row.target.cpu, row.target.tid)
        places.setdefault(place, row.target)
        readings.setdefault(("any" if row.event.tool else place, row.event.origin), []).append(row.reading)
    result = []
    for metric in plan.metrics:
        for place, target in (places or {None: None}).items():
            origins = plan.origins[metric.name].items()
            inputs = {key: readings.get((place, at)) or readings.get(("any", at), []) for key, at in origins}
            result.append(_row(metric, target, inputs))
    return result


def _row(metric: Metric, target: Target | None, inputs: dict[str, list[Reading]]) -> MetricRow:
    row = MetricRow(metric.name, metric.unit, target)
    if metric.problem:
        row.status, row.note = kinds.UNSUPPORTED, metric.problem.partition("\n")[0]
        return row
    for key, parts in inputs.items():
        missing = next((reading for reading in parts if reading.value is None), None)
        if missing or not parts:
            row.status = missing.status if missing else kinds.NOT_COUNTED
            cause = missing.note if missing else "its PMU does not count here"
            row.note = f"{metric.specs[key]} was not counted: {cause}"
            return row
    row.value = metric.formula.evaluate(
        {key: sum(r.value or 0 for r in parts) for key, parts in inputs.items()}
    )
    if row.value is None:
        row.note = DIVIDES_BY_ZERO
        return row
    readings = [reading for parts in inputs.values() for reading in parts]
    estimated = [reading for reading in readings if reading.status == kinds.ESTIMATED]
    row.status, notes = kinds.ESTIMATED if estimated else kinds.COUNTED, []
    if estimated:
        worst = min(estimated, key=lambda reading: reading.percent_running)
        row.percent_running = worst.percent_running
        notes.append("from multiplexed counts" if worst.note.startswith("multiplexed") else worst.note)
    if any(reading.user_only for key, parts in inputs.items() for reading in parts if "clock" not in key):
        notes.append("from counts of user mode only, as kernel mode is denied")
    row.note = "; ".join(notes)
    return row
