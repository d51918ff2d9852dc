"""What drawing the events of one CTF trace takes, in either domain."""

from __future__ import annotations

from operator import itemgetter

from pmutrace.analysis.plan import NO_SLOT
from pmutrace.analysis.slices import OWN_FIELDS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    from pmutrace._native.decode import Event
    from pmutrace.analysis.plan import Plan, Step
    from pmutrace.export.perfetto.slices import Counts, Lane, Meter, Slice
    from pmutrace.export.perfetto.tracks import Host
    from pmutrace.trace.catalog import EventClass, Part

    Getter = Callable[[Event], Any]

# A slice's place on the timeline already says these.
_PLACE_CONTEXTS = {"cpu_id", "tid", "vtid", "pid", "vpid", "procname", "thread_name", "task_name"}


def _absent(event: Event) -> None:
    return None


def _getter(class_: EventClass, slot: int) -> Getter:
    if slot == NO_SLOT:
        return _absent
    name = class_.fields[slot].name
    return itemgetter(name) if class_.slot(name) == slot else lambda event: event.context[name]


def _tuple_getter(class_: EventClass, slots: Sequence[int]) -> Callable[[Event], Counts]:
    getters = [_getter(class_, slot) for slot in slots]
    if len(slots) > 1 and all(isinstance(get, itemgetter) for get in getters):
        return itemgetter(*(class_.fields[slot].name for slot in slots))
    return lambda event: [get(event) for get in getters]


class Fields:
    """Takes the values that a plan's step names from the events of its class."""

    def __init__(self, class_: EventClass, step: Step, counters: Sequence[str]) -> None:
        self.action, self.label = step.action, step.label.decode()
        self.tid, self.pid = _getter(class_, step.tid), _getter(class_, step.pid)
        self.comm, self.cpu = _getter(class_, step.comm), _getter(class_, step.cpu)
        self.name, self.id = _getter(class_, step.name), _getter(class_, step.id)
        self.address = _getter(class_, step.address)
        self.readings = _tuple_getter(class_, step.counters[: len(counters)])
        self.has_late = len(class_.fields) - class_.payload_start > len(OWN_FIELDS)  # for a span's end
        self._arguments = [
            (field.name, _getter(class_, slot))
            for slot, field in enumerate(class_.fields)
            if slot not in (step.tid, step.name, step.id, step.line, step.file, *step.counters)
            and (slot >= class_.payload_start or field.name not in _PLACE_CONTEXTS)
        ]

    def replace(self, name: str, *others: tuple[str, Getter]) -> None:
        """Show other arguments, or none, in a field's place."""
        if any(key == name for key, _ in self._arguments):
            self._arguments = [*(pair for pair in self._arguments if pair[0] != name), *others]

    def arguments(self, event: Event) -> list[tuple[str, object]]:
        return [(name, get(event)) for name, get in self._arguments] if self._arguments else []


class Drawing:
    """One part's events, given in time order to `add`."""

    def __init__(self, host: Host, part: Part, plan: Plan) -> None:
        self.host, self.packets, self.part, self.plan = host, host.packets, part, plan
        self.counters = [counter.field for counter in plan.counters]
        self.losses = 0  # how often events went missing
        self._gaps: dict[int, int] = {}

    def add(self, event: Event, time: int, fields: Fields) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def follows_gap(self, event: Event) -> bool:
        if self._gaps.setdefault(event._stream_index, event._gaps) == event._gaps:
            return False
        self._gaps[event._stream_index] = event._gaps
        self.losses += 1
        return True

    def open(
        self, lane: Lane, name: str, time: int, arguments: list[tuple[str, object]], meter: Meter, now: Counts
    ) -> Slice:
        opened = lane.open(name, time, arguments)
        opened.meter, opened.doubts, opened.losses = meter, meter.doubts, self.losses
        if now:
            opened.counts = meter.read(now)
        return opened

    def close(self, slice_: Slice, time: int, now: Counts | None, *reasons: str) -> None:
        """End a slice, with the counts up to the readings `now`. With none, its end was not seen."""
        meter = slice_.meter
        assert meter is not None
        if slice_.losses != self.losses:
            reasons += ("lost",)
        if meter.doubts is not slice_.doubts:
            reasons += tuple(reason for reason, n in meter.doubts.items() if slice_.doubts.get(reason) != n)
        if now is None:
            reasons += ("unfinished",)
        elif now:
            for counter, first, last in zip(self.counters, slice_.counts, meter.read(now), strict=True):
                if first is None or last is None or last < first:
                    reasons += ("unread",)
                else:
                    slice_.arguments.append((counter, last - first))
        if reasons:
            slice_.arguments.append(("inexact", ", ".join(sorted(set(reasons)))))
        slice_.lane.close(slice_, time)

    def leave(
        self,
        lane: Lane,
        name: str,
        time: int,
        arguments: list[tuple[str, object]],
        now: Counts,
        *reasons: str,
    ) -> bool:
        """End the innermost call of that name, or with no name the innermost. False if there is none."""
        call = next((each for each in reversed(lane.stack) if not name or each.name == name), None)
        if call:
            while lane.stack[-1] is not call:  # These were left by longjmp or an exception.
                self.close(lane.stack[-1], time, None)
            call.arguments += [pair for pair in arguments if pair not in call.arguments]
            self.close(call, time, now, *reasons)
        return call is not None

    def mark(self, track: int, event: Event, time: int, fields: Fields, name: str | None = None) -> None:
        """Draw an event as an instant, with its fields and the readings of its counters."""
        readings = zip(self.counters, fields.readings(event), strict=True)
        arguments = fields.arguments(event) + [pair for pair in readings if pair[1] is not None]
        self.packets.instant(track, time, event.name if name is None else name, arguments)
