"""`pmutrace.count`: count events over a block or a function.

The program gets the private copy of this module that `isolation.load` makes. Each method that the program can
call uses `with_spare_frames`, so that it works near the recursion limit.
"""

from __future__ import annotations

import _thread
import _warnings
import sys

from pmutrace import isolation
from pmutrace._native import counters as native
from pmutrace._native.isolation import with_spare_frames
from pmutrace.counting import kinds, opening, readings
from pmutrace.counting.opening import Refusal
from pmutrace.counting.readings import Reading, Sample
from pmutrace.counting.switches import open_switches
from pmutrace.counting.thread import Part, ThreadCounters
from pmutrace.errors import Error, NotCounted
from pmutrace.events.resolver import for_counting, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import ParamSpec, TypeVar

    from pmutrace.counting.gauges import Gauges
    from pmutrace.counting.switches import Switches
    from pmutrace.events.event import Event

    Arguments = ParamSpec("Arguments")
    Result = TypeVar("Result")

DEFAULT_EVENTS = "task-clock,context-switches,page-faults,cycles,instructions"

_PROBLEMS = {
    native.READ_DONE: None,
    native.READ_LOST_PMU: (kinds.NOT_COUNTED, opening.LOST_PMU),
    native.READ_DISABLED: (kinds.NOT_COUNTED, native.problem_text(native.READ_DISABLED)),
}
_UNREAD = (kinds.NOT_COUNTED, "it could not be read; the program may have closed its descriptor")
_NO_BLOCK = (kinds.NOT_COUNTED, "no block has begun and ended on this thread, in this process")
_NO_TOOL = (kinds.UNSUPPORTED, "only 'pmutrace stat' has it; use task-clock")
_SNAPSHOT_HEAD = _GROUP_HEAD = 3  # These are numbers of words. See `Meter.gain` for the layout.


class count(native.Block):
    """Count events over a block, or over each call of a function that it decorates.

    >>> with pmutrace.count("page-faults,task-clock") as counts:
    ...     work()
    >>> counts["page-faults"].value

    It counts the calling thread. With `inherit`, it also counts the threads and children that this thread
    starts after the first entry. The object maps each event, as written, to its reading for the last block.
    """

    __module__ = "pmutrace"
    _gauges: Gauges | None = None

    if "t" in sys.abiflags:
        from operator import attrgetter as _attrgetter

        # Without the GIL, only the garbage collector frees a thread-local, so the descriptors would stay open
        # until it runs. This finalizer runs no Python code, because an exception that a signal handler raised
        # there would be lost.
        _local = _thread._local()
        __del__ = property(_attrgetter("_local.__dict__.clear"))

    @with_spare_frames
    def __init__(self, events: str | Iterable[str] = DEFAULT_EVENTS, *, inherit: bool = False) -> None:
        try:
            spec = events if isinstance(events, str) else ",".join(events)
        except TypeError:
            raise Error(f"count takes event names, as in count('page-faults'), and not {events!r}") from None
        self.scope = "thread and descendants" if inherit else "thread"
        self._spec, self._inherit = spec, bool(inherit)
        self._events = kinds.bind_members(for_counting(resolve(spec)))
        self._counters = kinds.by_counter(self._events)
        self._slots: dict[str, int] = {}
        for slot, indices in enumerate(self._counters):
            key = label = self._events[indices[0]].label
            repeat = 1
            while key in self._slots:
                repeat += 1
                key = f"{label}#{repeat}"
            self._slots[key] = slot
        self._local = _thread._local()
        if named := {event.tool for event in self._events if event.tool and event.pmu == "python"}:
            from pmutrace.counting import gauges

            self._gauges = gauges.Gauges(named, self._inherit)
            self._set_hooks(*self._gauges.hooks())
        for message in sorted({message for event in self._events for message in event.warnings}):
            _warnings.warn(message, stacklevel=2)

    def __reduce__(self) -> tuple[object, ...]:
        """A copy counts the same events, and starts with no readings."""
        return self._unpickle, (self._spec, self._inherit)

    @classmethod
    def _unpickle(cls, spec: str, inherit: bool) -> count:
        return cls(spec, inherit=inherit)

    @with_spare_frames
    def __call__(self, function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        """Count each call of `function`. The result's `counts` is this object."""
        from pmutrace.counting.decorator import decorate

        return decorate(self, function)

    @with_spare_frames
    def __getitem__(self, name: str) -> Reading:
        key = self._key(name)
        if key is None:
            raise NotCounted(f"{name!r} is not counted here; the counters are {', '.join(map(repr, self))}")
        return self._readings([key])[0]

    @with_spare_frames
    def __contains__(self, name: object) -> bool:
        return self._key(name) is not None

    @with_spare_frames
    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    @with_spare_frames
    def __len__(self) -> int:
        return len(self._slots)

    @with_spare_frames
    def close(self) -> None:
        """Close this thread's counters now.

        The readings are kept, and the next block opens the counters again.
        """
        if meter := getattr(self._local, "meter", None):
            counters, _, switches = meter.owner
            counters.reader.close()
            if switches:
                switches.close()

    @with_spare_frames
    def get(self, name: str, default: Reading | None = None) -> Reading | None:
        return default if self._key(name) is None else self[name]

    @with_spare_frames
    def keys(self) -> list[str]:
        return list(self._slots)

    @with_spare_frames
    def values(self) -> list[Reading]:
        return self._readings(self.keys())

    @with_spare_frames
    def items(self) -> list[tuple[str, Reading]]:
        return list(zip(self._slots, self.values(), strict=True))

    @with_spare_frames
    def __repr__(self) -> str:
        shown = []
        for name, reading in self.items():
            marks = []
            if reading.status != kinds.COUNTED:
                marks.append(reading.status)
            if reading.user_only:
                marks.append("user mode")
            if reading.source != kinds.PERF_EVENT:
                marks.append(reading.source)
            suffix = f" ({', '.join(marks)})" if marks else ""
            shown.append(f"{name}={reading.value}{suffix}")
        return f"<count of {self.scope}: {', '.join(shown)}>"

    def _key(self, name: object) -> str | None:
        if not isinstance(name, str):
            return None
        if name in self._slots:
            return name
        # Also accept the name as `stat` prints it, with the modifiers of its group.
        names = {self._events[self._counters[slot][0]].name: key for key, slot in self._slots.items()}
        return names.get(name)

    @with_spare_frames
    def _meter_here(self, entering: bool) -> native.Meter | None:
        meter: native.Meter | None = getattr(self._local, "meter", None)
        if meter is None or not meter.is_here():
            meter = self._local.meter = self._open() if entering else None
        return meter

    @with_spare_frames
    def _add_to_last(self, earlier: list[int]) -> list[int]:
        """Add an earlier block's counts to those of the last block, and return the sum."""
        meter = self._meter_here(False)
        gain = meter.gain() if meter else None
        if meter is None or gain is None:
            return earlier
        if len(earlier) == len(gain):
            gain = [a + b for a, b in zip(earlier, gain, strict=True)]
            meter.set_gain(gain)
        return gain

    def _open(self) -> native.Meter:
        parts = {
            i: Part(self._events[i], slot) for slot, indices in enumerate(self._counters) for i in indices
        }
        counters = ThreadCounters(len(self._counters), for_blocks=True, inherit=self._inherit)
        try:
            for indices in _groups(self._events):
                counters.add([parts[index] for index in indices])
            switches = _inherited_switches(parts.values()) if self._inherit else None
            for part in parts.values():
                if part.refusal and part.refusal.is_fatal:
                    raise Error(str(part.refusal))
        except BaseException:
            counters.reader.close()
            raise
        extra = with_spare_frames(switches.read) if switches else None
        return native.Meter(counters.reader, (counters, parts, switches), extra)

    def _readings(self, keys: list[str]) -> list[Reading]:
        # A thread that has never been in a block gets the readings of the last thread that has.
        meter = getattr(self._local, "meter", self._last_meter)
        gain = meter.gain() if meter else None
        if meter is None or gain is None:
            samples = [Sample(event, problem=_NO_BLOCK) for event in self._events]
        else:
            counters, parts, switches = meter.owner
            found = _samples(counters.groups, gain)
            samples = [found.get(parts[i]) or _outside_groups(parts[i], gain) for i in range(len(parts))]
            for sample in samples:
                if switches and sample.source == kinds.SWITCH_RECORDS:
                    sample.left_out = switches.missing_cpus()
        results = [
            readings.combine(key, [samples[index] for index in self._counters[self._slots[key]]], self.scope)
            for key in keys
        ]
        if self._gauges:
            for key, reading in zip(keys, results, strict=True):
                self._gauges.amend(reading, self._events[self._counters[self._slots[key]][0]])
        return results


isolation.program_import("_collections_abc").Mapping.register(count)


def _groups(events: list[Event]) -> list[list[int]]:
    """Split the events into groups, as lists of indices.

    The user's groups are kept. All other software events share one group. Each other hardware event is alone,
    so that it can be multiplexed.
    """
    groups: dict[int, list[int]] = {}
    for index, event in enumerate(events):
        alone = event.group is not None or event.pinned or event.exclusive or kinds.shared_pmu(event)
        if not event.tool:
            groups.setdefault(event.leader if alone else -1, []).append(index)
    return list(groups.values())


def _inherited_switches(parts: Iterable[Part]) -> Switches | None:
    wanting = [part for part in parts if part.refusal and part.refusal.has_other_source]
    if not wanting:
        return None
    try:
        counter = open_switches(wanting[0].event, [0], inherit=True)
    except Refusal as refusal:
        for part in wanting:
            part.refusal = refusal.without_traceback()
        return None
    for part in wanting:
        part.refusal, part.source = None, kinds.SWITCH_RECORDS
    counter.read()  # The first read takes page faults, which must not be counted in a block.
    return counter


def _samples(groups: list[list[Part]], gain: list[int]) -> dict[Part, Sample]:
    samples = {}
    word = _SNAPSHOT_HEAD
    for group in groups:
        outcome, enabled, running = gain[word : word + _GROUP_HEAD]
        word += _GROUP_HEAD
        if enabled <= 0:
            # A mapped read gives counts but no times. Software counters run whenever the thread does, so use
            # the block's elapsed time.
            enabled = running = gain[0]
        for part in group:
            samples[part] = Sample(
                part.event,
                gain[word],
                enabled,
                running,
                problem=_PROBLEMS.get(outcome, _UNREAD),
                task=0,
                source=part.source,
                user_only=part.user_only,
            )
            word += 1
    return samples


def _outside_groups(part: Part, gain: list[int]) -> Sample:
    elapsed, switches, missed = gain[:_SNAPSHOT_HEAD]
    if part.refusal:
        return Sample(part.event, problem=(part.refusal.status, part.refusal.cause))
    if part.event.tool:
        problem = None if part.event.tool == "duration_time" else _NO_TOOL
        return Sample(part.event, elapsed, elapsed, elapsed, problem=problem)
    return Sample(part.event, max(switches, 0), elapsed, elapsed, source=part.source, missed=missed)
