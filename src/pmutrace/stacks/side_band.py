"""Receive perf's side band: the kernel's records of mappings, thread names, forks and exits."""

from __future__ import annotations

import os
import time

from pmutrace._native import samples
from pmutrace.control.settings import Scope
from pmutrace.counting import host, opening
from pmutrace.errors import Error
from pmutrace.stacks import ring
from pmutrace.system import syscalls, sysfs

_SAMPLE_TIME = 4
_RECORDS = {"mmap": 1, "mmap2": 1, "comm": 1, "task": 1, "sample_id_all": 1, "sample_type": _SAMPLE_TIME}
_CLOCK = {"use_clockid": 1, "clockid": time.CLOCK_MONOTONIC}
_LARGE_RING, _SMALL_RING = 1 << 20, 64 << 10


class SideBand:
    """This listens on every CPU, because a process may map code on one and run it on another."""

    def __init__(self, scope: Scope) -> None:
        size = _LARGE_RING if host.holds(host.CAP_IPC_LOCK) else _SMALL_RING
        self._rings = {cpu: ring.Ring(size) for cpu in sysfs.online_cpus()}
        self._scope = scope
        self.descriptors: list[int] = []
        try:
            for tid in ring.threads_in(scope):
                for cpu in self._rings:
                    self._open(tid, cpu)
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        if not self._scope.from_exec:  # For a command, the kernel enables the events at its exec.
            for fd in self.descriptors:
                syscalls.ioctl(fd, opening.ENABLE)

    def take(self) -> list[bytes]:
        """Remove and return the new records of each CPU."""
        return [samples.take(each.memory) for each in self._rings.values() if each.leaders]

    def close(self) -> None:
        while self._rings:
            self._rings.popitem()[1].close()
        while self.descriptors:
            os.close(self.descriptors.pop())

    def _open(self, tid: int, cpu: int) -> None:
        settings = _RECORDS | _CLOCK | ring.following(self._scope) | self._rings[cpu].wakeup()
        try:
            self.descriptors.append(opening.open_side_band(tid, cpu, **settings))
        except ProcessLookupError:
            return
        except OSError as error:
            raise Error(f"cannot follow what processes map: {error.strerror}") from None
        self._rings[cpu].add(self.descriptors[-1])
