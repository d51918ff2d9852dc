"""Count the context switches of tasks and their descendants, at the same cost for any number of CPUs.

An inherited event can be mapped only if it is bound to a CPU, and every new task must copy the events of all
CPUs. But an inherited event can write to the ring of an event that is not inherited. While that ring is
paused, the kernel writes nothing, and atomically counts each record as lost (Linux 6.0, 119a784c8127). So
the number of lost records is the number of records.
"""

from __future__ import annotations

import _thread
import os
import sys
import time
from functools import cache

from pmutrace._native.counters import Ring
from pmutrace.counting import host, opening, targets
from pmutrace.system import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_PAUSE_OUTPUT = 0x40042409  # PERF_EVENT_IOC_PAUSE_OUTPUT
_FORMAT_LOST = 16


class TalliedSwitches:
    """Counts switches as (records - exits) / 2, like SwitchCounter. The constructor can raise OSError."""

    def __init__(self, tids: Sequence[int], *, from_exec: bool = False) -> None:
        self._rings: list[Ring] = []
        self._switches: list[int] = []
        self._exits: list[int] = []  # With inherit_stat, a descendant leaves one record as it exits.
        self._tids: list[int] = []
        self._halves = int(from_exec)
        try:
            for tid in tids:
                try:
                    self._open(tid, int(from_exec))
                except ProcessLookupError:
                    continue
                if tid:
                    self._tids.append(tid)
        except BaseException:
            self.close()
            raise

    def _open(self, tid: int, from_exec: int) -> None:
        settings = {"inherit": 1, "disabled": 1, "enable_on_exec": from_exec, "read_format": _FORMAT_LOST}
        # Since it is not inherited, it also keeps the kernel from swapping this task's events with a child's.
        output = opening.open_side_band(tid, -1, disabled=1)
        try:
            self._rings.append(Ring(output, 1))
            syscalls.ioctl(output, _PAUSE_OUTPUT, 1)
            for fds, records in ((self._exits, "inherit_stat"), (self._switches, "context_switch")):
                fds.append(opening.open_side_band(tid, -1, **settings, **{records: 1}))
                syscalls.ioctl(fds[-1], opening.SET_OUTPUT, output)
                if not from_exec:
                    syscalls.ioctl(fds[-1], opening.ENABLE)
        finally:
            os.close(output)

    def drain(self) -> None:
        pass

    def exits(self) -> int:
        return sum(map(_lost, self._exits)) + sum(not targets.is_alive(tid) for tid in self._tids)

    def read(self) -> tuple[int, int]:
        """The switches so far, and 0: no record is ever missed."""
        exits = self.exits()
        return max(0, sum(map(_lost, self._switches)) - exits + self._halves) // 2, 0

    def missing_cpus(self) -> str:
        """Always "", since these events are not bound to CPUs."""
        return ""

    def close(self) -> None:
        for fds in (self._switches, self._exits):
            while fds:
                os.close(fds.pop())
        self._rings = []


def _lost(fd: int) -> int:
    return int.from_bytes(syscalls.read(fd, 16)[8:], sys.byteorder)


@cache
def is_offered() -> bool:
    """Whether this works here, tried on one thread. Some kernels after 6.0 write no record of an exit."""
    try:
        counter = TalliedSwitches([0])
    except OSError:
        return False
    try:
        tids: list[int] = []
        _thread.start_new_thread(lambda: tids.append(_thread.get_native_id()), ())
        while not tids or os.path.exists(f"{host.PROC}/self/task/{tids[0]}"):
            time.sleep(0.0001)
        return counter.exits() == 1
    except RuntimeError:  # No more threads are allowed.
        return False
    finally:
        counter.close()
