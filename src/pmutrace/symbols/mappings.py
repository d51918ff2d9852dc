"""Remember what each process had mapped, so that it can be looked up for any time."""

from __future__ import annotations

import bisect
import os
from typing import NamedTuple

KERNEL_PID = 0  # The kernel's addresses are the same in every process, and are kept under this pid.
EARLIEST, LATEST = -(2**63), 2**63 - 1
_RECENT_ANSWERS = 8


class Mapping(NamedTuple):
    """Executable memory, as a perf MMAP2 record gives it.

    The kernel's mapping has a path such as `[kernel.kallsyms]_text`, and that symbol's address as its offset.
    """

    start: int
    end: int
    offset: int
    path: str
    inode: int = 0
    build_id: str = ""  # in lower-case hexadecimal
    is_linked: bool = False  # If true, `offset` is the address that the linker gave, not a file offset.


class Lifetime(NamedTuple):
    """What was mapped at an address, from the time `since` to just before `until`."""

    mapping: Mapping | None
    since: int
    until: int


def is_kernel(address: int) -> bool:
    return address >= 1 << 63


def owner(pid: int, address: int) -> int:
    """The pid under which an address of this process is kept."""
    return KERNEL_PID if address >> 63 else pid


class Spaces:
    """The address spaces of processes, over time.

    Changes may be added in any order, except that a fork must be added after the parent's earlier changes.
    """

    def __init__(self) -> None:
        self._changes: dict[int, list[tuple[int, Mapping | None]]] = {}  # None unmaps everything.
        # By pid: the latest results of `at`, each with the range of addresses for which it is valid.
        self._recent: dict[int, list[tuple[int, int, Lifetime]]] = {}

    def __contains__(self, pid: int) -> bool:
        return pid in self._changes

    def map(self, pid: int, time: int, mapping: Mapping) -> None:
        self._change(owner(pid, mapping.start), time, mapping)

    def exec(self, pid: int, time: int) -> None:
        self._change(pid, time, None)

    def fork(self, pid: int, parent: int, time: int) -> None:
        inherited: list[Mapping] = []
        for since, mapping in self._changes.get(parent, ()):
            if since <= time and mapping:
                inherited.append(mapping)
            elif since <= time:
                inherited.clear()
        self.exec(pid, time)
        for mapping in inherited:
            self._change(pid, time, mapping)

    def forget(self, pid: int) -> None:
        self._changes.pop(pid, None)
        self._recent.pop(pid, None)

    def at(self, pid: int, address: int, time: int) -> Lifetime:
        pid = owner(pid, address)
        for low, high, lifetime in self._recent.get(pid, ()):
            if low <= address < high and lifetime.since <= time < lifetime.until:
                return lifetime
        low, high, until = 0, 1 << 64, LATEST
        for since, mapping in reversed(self._changes.get(pid, ())):
            if mapping and mapping.end <= address:
                low = mapping.end if mapping.end > low else low
            elif mapping and address < mapping.start:
                high = mapping.start if mapping.start < high else high
            else:
                if mapping:
                    low, high = max(low, mapping.start), min(high, mapping.end)
                if since <= time:
                    lifetime = Lifetime(mapping, since, until)
                    self._recent[pid] = [(low, high, lifetime), *self._recent.get(pid, [])[:_RECENT_ANSWERS]]
                    return lifetime
                until = since
        return Lifetime(None, EARLIEST, until)

    def _change(self, pid: int, time: int, mapping: Mapping | None) -> None:
        self._recent.pop(pid, None)
        bisect.insort(self._changes.setdefault(pid, []), (time, mapping), key=lambda change: change[0])


def of_process(pid: int) -> list[Mapping]:
    """The executable mappings that a process has now. Empty if it has ended, or belongs to another user."""
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        return []
    found = []
    for line in lines:
        span, access, offset, _, inode, *path = line.split(maxsplit=5)
        if b"x" in access:
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            found.append(Mapping(start, end, int(offset, 16), os.fsdecode(b"".join(path)), int(inode)))
    return found
