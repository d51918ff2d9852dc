"""Count the context switches of tasks and their descendants from records, which need no privilege."""

from __future__ import annotations

import os
import sys

from pmutrace._native.counters import Ring
from pmutrace.counting import host, kinds, opening
from pmutrace.counting.diagnosis import diagnose_mmap
from pmutrace.counting.opening import Refusal
from pmutrace.system import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.events.event import Event

_SET_OUTPUT = 0x2405
_SWITCH_SIZE, _TASK_SIZE = 8, 32
_RECORD_EXIT = 4
_TYPE_BYTE = 0 if sys.byteorder == "little" else 3


class SwitchCounter:
    """A task leaves one record as it takes a CPU and one as it leaves, unless it exits there.

    So the switches are half of those records less the exits. Only the rings' heads matter, so nothing is
    drained and nothing can be lost.
    """

    def __init__(self, event: Event, tids: Sequence[int], *, inherit: bool, from_exec: bool = False) -> None:
        self._fds: list[int] = []
        self._switches: list[Ring] = []
        self._tasks: list[Ring] = []
        self._halves = int(from_exec)  # At its exec a task has a CPU already.
        settings = {"inherit": int(inherit), "disabled": int(from_exec), "enable_on_exec": int(from_exec)}
        try:
            # An inherited event can be mapped only if it is bound to a CPU.
            for cpu in host.online_cpus() if inherit or len(tids) > 1 else (-1,):
                self._switches += self._ring(event, tids, cpu, context_switch=1, **settings)
                self._tasks += self._ring(event, tids, cpu, task=1, **settings)
        except BaseException:
            self.close()
            raise
        self._seen = [0] * len(self._tasks)
        self._exits = 0.0

    def _ring(self, event: Event, tids: Sequence[int], cpu: int, **settings: int) -> list[Ring]:
        rings, first = [], -1
        try:
            for tid in tids:
                try:
                    fd = opening.open_side_band(tid, cpu, **settings)
                except ProcessLookupError:
                    continue
                except OSError as error:
                    raise opening.refusal(error, event, tid, cpu) from None
                if first >= 0:
                    self._fds.append(fd)
                    syscalls.ioctl(fd, _SET_OUTPUT, first)
                else:
                    first = fd
                    rings.append(Ring(fd))
        except OSError as error:
            raise Refusal(event.name, kinds.DENIED, diagnose_mmap(error), 0) from None
        finally:
            if first >= 0:
                os.close(first)
        return rings

    def read(self) -> int:
        for index, ring in enumerate(self._tasks):
            written = ring.head() // _TASK_SIZE
            if written > self._seen[index]:
                types = ring.data()[_TYPE_BYTE::_TASK_SIZE]
                kept = range(max(self._seen[index], written - len(types)), written)
                self._exits += sum(types[n % len(types)] == _RECORD_EXIT for n in kept)
                # Of the forks and exits that were overwritten, half are taken to be exits.
                self._exits += (kept.start - self._seen[index]) / 2
                self._seen[index] = written
        records = sum(ring.head() for ring in self._switches) // _SWITCH_SIZE
        return max(0, int(records - self._exits + self._halves) // 2)

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
        self._switches, self._tasks = [], []
