"""Lay out the events of several metrics in groups, to count them at once."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pmutrace.events.event import Event
    from pmutrace.metrics.resolver import Metric


class Schedule:
    """Appends the events of metrics to `events`. A metric reuses a group that has all its events.

    Counts from one group cover the same time, even when the PMU is multiplexed.
    """

    def __init__(self, metrics: Iterable[Metric], events: list[Event]) -> None:
        self.metrics = list(metrics)
        self.origins: dict[str, dict[str, int]] = {}  # For each metric, the `origin` of each input's events.
        self._events = events
        self._sets: list[dict[str, int]] = []
        for metric in sorted(self.metrics, key=lambda metric: -len(metric.inputs)):
            origins = self.origins[metric.name] = dict[str, int]()
            for keys in _together(metric):
                known = next((found for found in self._sets if found.keys() >= set(keys)), None)
                known = known or self._add(metric, keys)
                origins |= {key: known[key] for key in keys}

    def _add(self, metric: Metric, keys: list[str]) -> dict[str, int]:
        first = max((event.origin + 1 for event in self._events), default=0)
        origins = {key: first + number for number, key in enumerate(keys)}
        leaders: dict[int, int] = {}
        for key, origin in origins.items():
            for event in metric.inputs[key]:
                leader = leaders.setdefault(event.leader, len(self._events))
                self._events.append(event.replace(origin=origin, leader=leader))
        self._sets.append(origins)
        return origins


def _together(metric: Metric) -> list[list[str]]:
    """The inputs, by group."""
    by_leader: dict[int, list[str]] = {}
    for key, events in metric.inputs.items():
        by_leader.setdefault(events[0].leader, []).append(key)
    return list(by_leader.values())
