"""The rows that `stat -M` adds: each metric's value, from the rows of its counters."""

from __future__ import annotations

from pmutrace.counting import kinds
from pmutrace.counting.rows import MetricRow
from pmutrace.errors import Error
from pmutrace.events import groups
from pmutrace.events.machine import Machine
from pmutrace.metrics.formula import DIVIDES_BY_ZERO
from pmutrace.metrics.resolver import Resolver
from pmutrace.metrics.schedule import Schedule

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Sequence

    from pmutrace.counting.readings import Reading
    from pmutrace.counting.rows import Row
    from pmutrace.counting.targets import Target
    from pmutrace.events.event import Event
    from pmutrace.metrics.resolver import Metric


def schedules(args: Namespace, cpus: Sequence[int], events: list[Event]) -> list[Schedule]:
    """Schedule the metrics of -M and --topdown, and append the events that they need to `events`."""
    resolver, first = Resolver(Machine(), cpus), len(events)
    metrics = list(
        resolver.many([*args.metrics, *_levels(resolver, args.td_level)] if args.topdown else args.metrics)
    )
    together = [[metric] for metric in metrics] if args.metric_no_merge else [metrics]
    found = [Schedule(each, events) for each in together]
    if args.metric_no_group:
        for index, event in enumerate(events[first:], first):
            if not groups.needs_slots(event):  # The kernel counts top-down events only in a group.
                event.leader, event.group = index, None
    return found


def _levels(resolver: Resolver, deepest: int) -> list[str]:
    """The groups of the top-down levels down to `deepest`, where 0 is all."""
    names = [resolver.topdown()]
    while resolver.definitions.in_group(following := f"{names[0][:-1]}{len(names) + 1}"):
        names.append(following)
    if not 0 <= deepest <= len(names):
        raise Error(f"--td-level: this CPU's top-down metrics have levels 1 to {len(names)}")
    return names[: deepest or None]


def rows_of(plan: Schedule, rows: list[Row], cgroup: str | None) -> list[MetricRow]:
    """A row for each metric on each CPU or thread.

    A time such as duration_time is an input to all of them.
    """
    places: dict[object, Target | None] = {}
    cpus: dict[object, int | None] = {}
    readings: dict[tuple[object, int], list[Reading]] = {}
    for row in rows:
        place: object = row.target and (row.target.cpu, row.target.tid)
        places.setdefault(place, row.target)
        cpus.setdefault(place, row.cpus)
        readings.setdefault(("any" if row.event.tool else place, row.event.origin), []).append(row.reading)
    result = []
    for metric in plan.metrics:
        for place, target in (places or {None: None}).items():
            origins = plan.origins[metric.name].items()
            inputs = {key: readings.get((place, at)) or readings.get(("any", at), []) for key, at in origins}
            result.append(_row(metric, target, inputs))
            result[-1].cgroup, result[-1].cpus = cgroup, cpus.get(place)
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
