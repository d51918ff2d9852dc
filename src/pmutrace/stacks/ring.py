"""A perf ring that several events on one CPU share."""

from __future__ import annotations

import mmap
import os
from itertools import chain

from pmutrace.control.settings import Scope
from pmutrace.counting.diagnosis import diagnose_mmap
from pmutrace.errors import Error
from pmutrace.system import syscalls

_SET_OUTPUT = 0x2405  # PERF_EVENT_IOC_*


class Ring:
    """The events' descriptors belong to the caller, who must close them."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.leaders: list[int] = []
        self.memory: mmap.mmap

    def wakeup(self) -> dict[str, int]:
        """The settings that make an event's descriptor readable when the ring is a quarter full."""
        return {"watermark": 1, "wakeup_watermark": self.size // 4}

    def redirect(self, fd: int) -> None:
        """Make an event write to this ring, without adding it to `leaders`."""
        syscalls.ioctl(fd, _SET_OUTPUT, self.leaders[0])

    def add(self, fd: int) -> None:
        """Make an event write to this ring. The first event provides the ring's memory."""
        if self.leaders:
            self.redirect(fd)
        else:
            try:
                self.memory = mmap.mmap(fd, mmap.PAGESIZE + self.size)
            except OSError as error:
                raise Error(f"cannot map a buffer for samples: {diagnose_mmap(error)}") from None
        self.leaders.append(fd)

    def close(self) -> None:
        if self.leaders:
            self.memory.close()


def threads_in(scope: Scope) -> list[int]:
    """The threads to open events for. -1 stands for all."""
    return [-1] if scope.pids is None else sorted({*chain(*map(_threads, scope.pids))})


def following(scope: Scope) -> dict[str, int]:
    """The settings that make an event follow the scope's processes and their children."""
    return {"disabled": 1, "enable_on_exec": scope.from_exec, "inherit": scope.pids is not None}


def _threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except FileNotFoundError:  # A session may track a process that has ended.
        return []
