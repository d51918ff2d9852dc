"""A trace's events as perf sees them: each is a sample, with a thread, a period and named frames."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from pmutrace.symbols.frame import KERNEL, PYTHON, Frame
from pmutrace.symbols.parts import symbols_of
from pmutrace.trace.callchain import PYTHON_FRAMES
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from pmutrace._native.decode import Event

Find = Callable[[int, int, int, bool], tuple[Frame, int, int]]  # as Symbols.find

UNKNOWN = "[unknown]"
_KERNEL_FILE = "[kernel.kallsyms]"
_SAMPLE_FIELDS = {"ip", "pid", "tid", "period"}
_STATE_DUMP = "lttng_statedump_"


class Place:
    """One frame at one address. `module` is a path, or for Python the source file."""

    __slots__ = ("address", "file", "is_inlined", "kind", "line", "module", "name", "offset")

    def __init__(
        self, address: int, frame: Frame, outer: Frame, demangles: bool, offset: int | None = None
    ) -> None:
        self.offset = offset  # in the outer function
        self.address, self.kind, self.file, self.line = address, outer.kind, frame.file, frame.line
        self.is_inlined = frame is not outer
        self.name = frame.name if demangles else frame.symbol or frame.name
        if outer.module and self.name.startswith("["):
            self.name = UNKNOWN  # Only its file is known.
        module = outer.file if outer.kind == PYTHON else outer.module
        self.module = _KERNEL_FILE if outer.kind == KERNEL and module == "[kernel]" else module or UNKNOWN


class Sample(NamedTuple):
    """What the trace does not have is None. `time` is in ns on the trace's own clock."""

    event: Event
    comm: str | None
    pid: int | None
    tid: int | None
    cpu: int | None
    time: int
    period: int
    frames: tuple[Place, ...]  # innermost first
    has_chain: bool

    @property
    def leaf(self) -> Place | None:
        """The function that the sample is charged to: not one that was inlined in it."""
        return next((place for place in self.frames if not place.is_inlined), None)


class Choice(NamedTuple):
    """Which samples to read, and how to name their frames."""

    cpus: frozenset[int] = frozenset()
    times: tuple[tuple[int, int], ...] = ()
    max_stack: int | None = None
    inline: bool = True
    demangle: bool = True
    is_flat: bool = False  # Of a stack, name only the innermost frame and the innermost Python frame.


class _Class(NamedTuple):
    part: int
    offset: int
    is_sample: bool
    has_chain: bool
    env: dict[str, str | int]


def is_sampled(trace: Reader, index: int) -> bool:
    class_ = trace.classes[index]
    return {field.name for field in class_.fields[class_.payload_start :]} >= _SAMPLE_FIELDS


def event_names(trace: Reader) -> list[str]:
    return list(dict.fromkeys(c.name for c in trace.classes if not c.name.startswith(_STATE_DUMP)))


def read(trace: Reader, choice: Choice, find: Find | None = None) -> Iterator[Sample]:
    """The samples in time order. `find` names addresses in place of the trace's own symbols."""
    classes = [
        _Class(
            c.part,
            trace.parts[c.part].clock_offset,
            is_sampled(trace, c.index_),
            c.slot("callchain") is not None,
            trace.parts[c.part].env,
        )
        for c in trace.classes
    ]
    names = _Names(trace, choice, find)
    cursor = trace.cursor(c.index_ for c in trace.classes if not c.name.startswith(_STATE_DUMP))
    for event in cursor:
        part, offset, is_sample, has_chain, env = classes[event._class_index]
        at, cpu = event.timestamp or 0, event.get("cpu_id")
        if choice.cpus and cpu not in choice.cpus:
            continue
        if choice.times and not any(begin <= at - offset <= end for begin, end in choice.times):
            continue
        if is_sample:
            pid, tid, period = event["pid"], event["tid"], event["period"]
        else:
            context = event.context  # A payload's pid may be another process's.
            pid = context.get("pid", context.get("vpid", env.get("vpid")))
            tid, period = context.get("tid", context.get("vtid", event.get("prev_tid"))), 1
        chain = event["callchain"] if has_chain else ()
        if choice.is_flat:
            chain = [*chain[:1], *islice(filter(PYTHON_FRAMES.__contains__, chain), 1)]
        frames = names.frames(part, pid or 0, chain or ([event["ip"]] if is_sample else ()), at)
        comm = event.get("procname", env.get("procname"))
        yield Sample(event, comm, pid, tid, cpu, at - offset, period, frames[: choice.max_stack], has_chain)
    trace.finish(cursor)


class _Names:
    def __init__(self, trace: Reader, choice: Choice, find: Find | None) -> None:
        self._choice = choice
        self._given_find = find
        self._symbols = cache(lambda part: symbols_of(trace, trace.parts[part]))
        self._known: dict[tuple[int, int, int, bool], tuple[list[Place], int, int]] = {}

    def frames(self, part: int, pid: int, chain: list[int] | tuple[()], time: int) -> tuple[Place, ...]:
        found: list[Place] = []
        # An address is a return address, unless it is the first in the kernel or the first in user space.
        in_kernel = None  # for the last frame of machine code
        for address in chain:
            key = part, pid, address, in_kernel == address >> 63
            known = self._known.get(key)
            if known is None or not known[1] <= time < known[2]:
                known = self._known[key] = self._find(*key, time)
            found += known[0]
            if found[-1].kind != PYTHON:
                in_kernel = address >> 63
        return tuple(found)

    def _find(
        self, part: int, pid: int, address: int, is_return: bool, time: int
    ) -> tuple[list[Place], int, int]:
        frame, since, until = (self._given_find or self._symbols(part).find)(pid, address, time, is_return)
        offset = None if self._given_find else self._symbols(part).offset(pid, address, frame)
        chain = list(frame.chain())
        shown = chain if self._choice.inline else chain[-1:]
        return (
            [Place(address, each, chain[-1], self._choice.demangle, offset) for each in shown],
            since,
            until,
        )
