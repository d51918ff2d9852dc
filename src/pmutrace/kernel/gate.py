"""Decide, for each CPU, which recorder's programs may write events there.

When one recorder replaces another, they share one word for each CPU, which holds the number of its current
owner. A single store then hands the CPU over. With two stores, an event between them would be written twice
or not at all.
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
        """Go to `skip` unless this recorder owns the CPU. R0 must hold the offset of the CPU's slot."""
        p.map_value(R1, self._words.fd)
        p.apply(R1, "+", R0)
        p.load(R0, R1, 0, 4)
        p.jump_if(R0, "!=", self._number, skip)

    def open(self) -> None:
        """Take over each CPU.

        If another recorder is running, the store is made on that very CPU. No event there can then be half
        way between the old recorder's program and the new one's.
        """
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
