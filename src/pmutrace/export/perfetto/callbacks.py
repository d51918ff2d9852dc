"""The Python methods that native/perfetto calls while it draws one part of a trace."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from pmutrace.analysis.plan import SAMPLE
from pmutrace.analysis.stacks import Stacks
from pmutrace.export.perfetto.packets import encodable
from pmutrace.export.perfetto.source import Source
from pmutrace.export.perfetto.states import States
from pmutrace.export.perfetto.tracks import SCHEDULING, Host, is_id
from pmutrace.symbols.frame import Frame

if TYPE_CHECKING:
    from pmutrace.analysis.lttng_symbols import Functions

_MAX_STACKS = 1 << 17


class Callbacks:
    """Most methods return a tuple of numbers, which stand for tracks or interned names.

    C passes -1 for a pid or a CPU that it does not know.
    """

    def __init__(self, host: Host, source: Source, stacks: Stacks) -> None:
        self._host, self._packets, self._source, self._stacks = host, host.packets, source, stacks
        env = source.part.env
        pid = env.get("vpid", env.get("pid"))
        self._pid = pid if isinstance(pid, int) and is_id(pid) else None
        self._procname = str(env.get("procname", ""))
        self._states = States(env)
        self._counters = [counter.field for counter in source.plan.counters]
        # For each stack, the result and the two times between which it is valid.
        self._known: dict[tuple[bool, int, bytes], tuple[tuple[int, int], int, int]] = {}

    def write(self, packets: bytes) -> None:
        self._packets.flush(packets)

    def mark_drawn(self, track: int, begin: int, end: int) -> None:
        """Record the period for which a thread's track was drawn. Track 0 stands for the scheduling."""
        self._host.mark_drawn(track or SCHEDULING, begin, end)

    def json(self, value: object) -> bytes:
        return json.dumps(value, default=list).encode()

    def user_thread(self, pid: int, tid: int, name: bytes, time: int) -> tuple[int, ...]:
        """The tracks of the thread, of its process and of its counters."""
        host, process, outer = self._host, self._process(pid), self._outer_pid(pid)
        track = host.thread(outer, host.outer_ids.get(tid, tid), _text(name) or self._procname)
        if host.is_drawn(track, time):
            channel = os.path.basename(self._source.part.folder)
            track = self._packets.track(parent_uuid=track, name=encodable(channel))
        return track, process or track, *self._counter_tracks(track, "")

    def process_events(self, pid: int) -> tuple[int]:
        """The track for a process's events that name no thread."""
        return (self._host.group("events", self._process(pid)),)

    def function(self, pid: int, address: int, time: int) -> tuple[int, int, int]:
        """The interned name of the function at an address, and the two times between which it is valid."""
        name, since, until = self._functions.lookup(pid or -1, address, time)
        return self._packets.event_name(name), max(since, -(2**63)), min(until, 2**63 - 1)

    def cpu(self, number: int) -> tuple[int, ...]:
        """The tracks of the CPU and of its counters."""
        name = "kernel" if number < 0 else f"CPU {number}"
        track = self._host.group(name)
        return track, *self._counter_tracks(track, f"{name} ")

    def kernel_thread(self, pid: int, tid: int, name: bytes) -> tuple[int]:
        return (self._host.thread(pid if pid >= 0 else None, tid, _text(name)),)

    def under_thread(self, class_index: int, pid: int, tid: int) -> tuple[int]:
        """The track for a thread's samples of one event, or for its switches."""
        source = self._source
        place = class_index - source.classes[0].index_
        is_sample = source.plan.steps[place].action == SAMPLE
        name = f"{source.classes[place].name} samples" if is_sample else "switches"
        return (self._host.group(name, self.kernel_thread(pid, tid, b"")[0] if tid else None),)

    def state(self, recorded: int) -> tuple[int]:
        return (self._states.of(recorded),)

    def sample(self, pid: int, words: bytes, time: int) -> tuple[int, int]:
        """The number of a stack, and the interned name of its innermost function.

        Both are 0 if it is empty.
        """
        return self._of_stack(True, pid, words, time, self._as_sample)

    def stack_text(self, pid: int, words: bytes, time: int) -> tuple[int, int]:
        """The number of a stack's interned text, and how many frames it has."""
        return self._of_stack(False, pid, words, time, self._as_text)

    def _as_sample(self, frames: list[Frame]) -> tuple[int, int]:
        if not frames:
            return 0, 0
        name = self._stacks.label(self._source.classes[0].part, frames[0])
        return self._host.callstacks.number(frames), self._packets.event_name(name)

    def _as_text(self, frames: list[Frame]) -> tuple[int, int]:
        return self._host.callstacks.text(frames), len(frames)

    def _of_stack(
        self,
        is_sample: bool,
        pid: int,
        words: bytes,
        time: int,
        make: Callable[[list[Frame]], tuple[int, int]],
    ) -> tuple[int, int]:
        known = self._known.get(key := (is_sample, pid, words))
        if known is None or not known[1] <= time < known[2]:
            if len(self._known) >= _MAX_STACKS:
                self._known.clear()
            part = self._source.classes[0].part
            frames, since, until = self._stacks.frames_at(part, pid, memoryview(words).cast("Q"), time)
            known = self._known[key] = make(frames), since, until
        return known[0]

    @cached_property
    def _functions(self) -> Functions:
        from pmutrace.analysis.lttng_symbols import Functions  # slow to import, and seldom needed

        return Functions(self._source.trace, self._source.classes, self._source.streams)

    def _outer_pid(self, pid: int) -> int | None:
        inner = pid if pid >= 0 else self._pid
        return None if inner is None else self._host.outer_ids.get(inner, inner)

    def _process(self, pid: int) -> int | None:
        outer = self._outer_pid(pid)
        return None if outer is None else self._host.process(outer, self._procname)

    def _counter_tracks(self, parent: int, prefix: str) -> list[int]:
        names = (encodable(prefix + counter) for counter in self._counters)
        return [self._packets.track(parent_uuid=parent, name=name, counter={}) for name in names]


def _text(raw: bytes) -> str:
    return raw.decode(errors="replace")
