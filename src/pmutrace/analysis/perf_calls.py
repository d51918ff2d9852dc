"""Pair the entries and exits of system calls as they come, with what the calling thread counted."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from pmutrace.analysis.perf_samples import Place
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from pmutrace._native.decode import Event

_NEVER_RETURN = ("exit", "exit_group")
_SIDES = ("entry", "exit", "strings")


class Call:
    """A system call, or any other event if `is_call` is false. What is not known is None."""

    __slots__ = (
        "begin",
        "comm",
        "counts",
        "end",
        "fields",
        "frames",
        "hexadecimal",
        "is_call",
        "name",
        "result",
        "since",
        "tid",
    )

    def __init__(self, name: str, event: Event, context: dict[str, Any], hexadecimal: set[str]) -> None:
        self.name, self.hexadecimal, self.is_call = name, hexadecimal, True
        self.tid: int = context.get("tid", context.get("vtid", event.get("tid", -1)))
        self.comm: str = context.get("procname", "")
        self.begin: int | None = event.timestamp or 0
        self.end: int | None = None
        self.fields = event.fields
        self.frames: tuple[Place, ...] = ()  # Its stack, innermost first.
        self.result: int | None = None
        self.counts: dict[str, int | None] = {}
        self.since: dict[str, Any] | None = None  # The context in which its thread last got a CPU.

    @property
    def time(self) -> int:
        return (self.end or 0) if self.begin is None else self.begin

    @property
    def duration(self) -> int | None:
        return None if self.begin is None or self.end is None else self.end - self.begin


class Pairing:
    """The counters are per CPU, so a call gets their counts only while its thread is on that CPU."""

    def __init__(self, shows_switches: bool) -> None:
        self._shows_switches = shows_switches
        self._open: dict[int, Call] = {}

    def feed(self, trace: Reader, events: Iterable[Event]) -> Iterator[Call]:
        """Each call as it ends, and each other event."""
        return self.feed_stacks(trace, ((event, ()) for event in events))

    def feed_stacks(self, trace: Reader, events: Iterable[tuple[Event, tuple[Place, ...]]]) -> Iterator[Call]:
        """Like `feed`, for events that come with their stacks."""
        has_switches = "sched_switch" in trace.names
        classes = []
        for class_ in trace.classes:
            before, _, rest = class_.name.partition("syscall_")
            side, _, name = rest.partition("_")
            if before not in ("", "compat_") or side not in _SIDES:
                side, before, name = "", "", class_.name
            counters = [
                c.field for c in trace.parts[class_.part].counters if class_.slot(c.field) is not None
            ]
            hexadecimal = {field.name for field in class_.fields if field.base == 16}
            classes.append((side, before + name, counters if has_switches else [], hexadecimal))
        for event, frames in events:
            side, name, counters, hexadecimal = classes[event._class_index]
            context = event.context
            call = Call(name, event, context, hexadecimal)
            call.frames = frames
            if side == "entry":
                if earlier := self._open.pop(call.tid, None):
                    yield earlier
                if name in _NEVER_RETURN:
                    yield call
                else:
                    call.counts, call.since = dict.fromkeys(counters, 0), context
                    self._open[call.tid] = call
            elif side == "strings":
                if begun := self._open.get(call.tid):
                    begun.fields |= {k: v for k, v in call.fields.items() if v and k in begun.fields}
            elif side == "exit":
                yield from self._ended(call, context)
            elif not name.startswith("lttng_statedump_"):
                if name == "sched_switch":
                    self._switch(call.fields, context)
                if name != "sched_switch" or self._shows_switches:
                    call.is_call = False
                    yield call

    def unfinished(self) -> list[Call]:
        return sorted(self._open.values(), key=lambda call: call.time)

    def _ended(self, exit_: Call, context: dict[str, Any]) -> Iterator[Call]:
        end, result = exit_.begin, exit_.fields.get("ret")
        call = self._open.pop(exit_.tid, None)
        # After rt_sigreturn, the kernel no longer knows which call it ends.
        if call and call.name != exit_.name and (call.name, exit_.name) != ("rt_sigreturn", "unknown"):
            yield call
            call = None
        if call:
            _count(call, context)
        else:
            call = exit_
            call.begin, call.fields = None, {}
        call.frames = exit_.frames or call.frames  # perf shows the stack at the exit.
        call.end, call.result, call.comm = end, result, exit_.comm
        yield call

    def _switch(self, fields: dict[str, Any], context: dict[str, Any]) -> None:
        if leaving := self._open.get(fields.get("prev_tid", -1)):
            _count(leaving, context)
        if coming := self._open.get(fields.get("next_tid", -1)):
            if coming.since:  # The trace lacks the switch in which it left its CPU.
                coming.counts = dict.fromkeys(coming.counts)
            coming.since = context


def _count(call: Call, context: dict[str, Any]) -> None:
    since = call.since if call.since and call.since.get("cpu_id") == context.get("cpu_id") else {}
    for field, total in call.counts.items():
        before, now = since.get(field), context.get(field)
        call.counts[field] = None if total is None or before is None or now is None else total + now - before
    call.since = None
