"""Count the context switches of tasks and their descendants from records, which need no privilege."""

from __future__ import annotations

import os
import sys

from pmutrace._native.counters import Ring
from pmutrace.counting import host, hotplug, kinds, opening
from pmutrace.counting.diagnosis import diagnose_mmap
from pmutrace.counting.opening import Refusal
from pmutrace.system import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeAlias

    from pmutrace.counting.tallied_switches import TalliedSwitches
    from pmutrace.events.event import Event

    Switches: TypeAlias = "SwitchCounter | TalliedSwitches"

_SWITCH_SIZE, _TASK_SIZE = 8, 32
_TASK_PAGES = 8
_FEW_CPUS = 4
_RECORD_EXIT = 4
_TYPE_BYTE = 0 if sys.byteorder == "little" else 3


def open_switches(
    event: Event, tids: Sequence[int], *, inherit: bool, from_exec: bool = False, small: bool = False
) -> Switches:
    """Open the kind of switch counter that slows down a fork least. Raises Refusal."""
    if inherit and len(host.online_cpus()) > _FEW_CPUS:
        from pmutrace.counting import tallied_switches

        try:
            if tallied_switches.is_offered():
                return tallied_switches.TalliedSwitches(tids, from_exec=from_exec)
        except OSError:  # It locks a ring for each thread, which may be too many.
            pass
    return SwitchCounter(event, tids, inherit=inherit, from_exec=from_exec, small=small)


class SwitchCounter:
    """Counts context switches from rings of records.

    The kernel writes one record when a task gets a CPU, and one when it leaves the CPU without exiting. So
    switches = (records - exits) / 2. Only the positions of the switch rings are needed, so they may wrap.
    Exits share a ring with forks, and that ring must be read before it wraps.
    """

    def __init__(
        self,
        event: Event,
        tids: Sequence[int],
        *,
        inherit: bool,
        from_exec: bool = False,
        small: bool = False,
    ) -> None:
        """Use `small` when there are many counters, since they share the locked-memory limit."""
        self._fds: list[int] = []
        self._switches: list[Ring] = []
        self._tasks: list[Ring] = []
        self._halves = int(from_exec)  # A task is already on a CPU at its exec, with no record of that.
        settings = {"inherit": int(inherit), "disabled": int(from_exec), "enable_on_exec": int(from_exec)}
        # An inherited event can be mapped only if it is bound to a CPU.
        cpus = host.online_cpus() if inherit or len(tids) > 1 else ()
        self._hotplug = hotplug.Hotplug(cpus) if cpus else None
        try:
            for cpu in cpus or (-1,):
                self._switches += self._ring(event, tids, cpu, 1, context_switch=1, **settings)
                self._tasks += self._ring(event, tids, cpu, 1 if small else _TASK_PAGES, task=1, **settings)
        except BaseException:
            self.close()
            raise
        self._seen = [0] * len(self._tasks)
        self._exits = self._missed = 0

    def _ring(self, event: Event, tids: Sequence[int], cpu: int, pages: int, **settings: int) -> list[Ring]:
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
                    syscalls.ioctl(fd, opening.SET_OUTPUT, first)
                else:
                    first = fd
                    rings.append(Ring(fd, pages))
        except OSError as error:
            raise Refusal(event.name, kinds.DENIED, diagnose_mmap(error), 0) from None
        finally:
            if first >= 0:
                os.close(first)
        return rings

    def drain(self) -> None:
        """Count the exits among the new fork and exit records."""
        for index, ring in enumerate(self._tasks):
            seen, written = self._seen[index], ring.head() // _TASK_SIZE
            if written > seen:
                types = ring.data()[_TYPE_BYTE::_TASK_SIZE]
                # The kernel may have overwritten more records while the ring was copied.
                first = min(max(seen, ring.head() // _TASK_SIZE - len(types)), written)
                self._exits += sum(types[n % len(types)] == _RECORD_EXIT for n in range(first, written))
                self._missed += first - seen
                self._seen[index] = written

    def read(self) -> tuple[int, int]:
        """The switches so far, and how many fork and exit records were lost.

        Half of the lost records are assumed to be exits.
        """
        self.drain()
        records = sum(ring.head() for ring in self._switches) // _SWITCH_SIZE
        return max(0, records - self._exits - self._missed // 2 + self._halves) // 2, self._missed

    def missing_cpus(self) -> str:
        """Say which CPUs came online later, and so have no ring. A task's events outlive an offline CPU."""
        if not self._hotplug:
            return ""
        self._hotplug.update()
        return hotplug.describe(set(), self._hotplug.came_online)

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
        self._switches, self._tasks = [], []
