"""Say, for each CPU, which recorder's programs write events there.

Recorders that follow each other share one word for each CPU, so a single store passes that CPU on. With two
stores, an event that came between them would be written twice or not at all.
"""

from __future__ import annotations

import itertools
import os

from pmutrace.kernel.bpf.assembler import R0, R1, Label, Program
from pmutrace.kernel.bpf.objects import Objects, Shared
from pmutrace.kernel.buffers import SLOT_SIZE, slot_count

_NOBODY = 0
_numbers = itertools.count(_NOBODY + 1)


class Gate:
    def __init__(self, owner: Objects, cpus: tuple[int, ...] | None, after: Gate | None) -> None:
        self._number = next(_numbers)
        slots = slot_count()
        self._cpus = range(slots) if cpus is None else cpus
        self._words: Shared = owner.share(after._words) if after else owner.shared(slots * SLOT_SIZE)
        self._follows = after is not None

    def guard(self, p: Program, skip: Label) -> None:
        """Go to `skip` unless this CPU is ours. R0 has the offset of its slot."""
        p.map_value(R1, self._words.fd)
        p.apply(R1, "+", R0)
        p.load(R0, R1, 0, 4)
        p.jump_if(R0, "!=", self._number, skip)

    def open(self) -> None:
        """A CPU is taken over from that CPU, so that no event is between one program and the next."""
        allowed = os.sched_getaffinity(0)
        try:
            for cpu in self._cpus:
                try:
                    if self._follows:
                        os.sched_setaffinity(0, {cpu})
                except OSError:  # It is offline, or outside our cpuset.
                    pass
                self._word(cpu)[0] = self._number
        finally:
            if self._follows:
                os.sched_setaffinity(0, allowed)

    def close(self) -> None:
        for cpu in self._cpus:
            if self._word(cpu)[0] == self._number:
                self._word(cpu)[0] = _NOBODY

    def _word(self, cpu: int) -> memoryview:
        return memoryview(self._words.memory)[cpu * SLOT_SIZE :].cast("I")
