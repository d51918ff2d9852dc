"""Notice the CPUs that go offline or come online while counters are open.

The kernel stops a CPU's counters when it goes offline, and does not start them again when it returns. A CPU
that comes online later has no counters. In both cases `read()` still succeeds.
"""

from __future__ import annotations

import os

from pmutrace.counting import host
from pmutrace.system import sysfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class Hotplug:
    """Compares the CPUs with their state when it was made. Make it before opening counters on `cpus`."""

    def __init__(self, cpus: Iterable[int]) -> None:
        self._topologies = {cpu: _topology_inode(cpu) for cpu in cpus}
        self._offline = _cpu_list("offline") - self._topologies.keys()
        self._softirqs = _softirq_counts(self._offline)
        self.went_offline: set[int] = set()  # These are among `cpus`.
        self.came_online: set[int] = set()  # These are not among `cpus`.

    def update(self) -> None:
        """Add to `went_offline` and `came_online`, even if a CPU has since changed back."""
        online = _cpu_list("online")
        if not online:  # The list could not be read.
            return
        for cpu, inode in self._topologies.items():
            if cpu not in online or _topology_inode(cpu) != inode:
                self.went_offline.add(cpu)
        self.came_online |= online - self._topologies.keys()
        for cpu, count in _softirq_counts(self._offline).items():
            if count != self._softirqs.get(cpu, count):
                self.came_online.add(cpu)


def describe(went_offline: set[int], came_online: set[int]) -> str:
    """The cause of a count that lacks these CPUs, or "" if there are none."""
    changes = [
        f"CPU {sysfs.format_ranges(tuple(sorted(cpus)))} {change}"
        for cpus, change in ((went_offline, "went offline"), (came_online, "came online"))
        if cpus
    ]
    return f"{' and '.join(changes)} during the count" if changes else ""


def _cpu_list(name: str) -> set[int]:
    try:
        return set(sysfs.parse_ranges(host.text_of(f"{host.SYS}/devices/system/cpu/{name}")))
    except ValueError:
        return set()


def _topology_inode(cpu: int) -> int | None:
    """The kernel removes this folder when the CPU goes offline, and makes a new one when it returns."""
    try:
        return os.stat(f"{host.SYS}/devices/system/cpu/cpu{cpu}/topology").st_ino
    except OSError:
        return None


def _softirq_counts(cpus: set[int]) -> dict[int, int]:
    """How many softirqs each of these CPUs has run. The file lists offline CPUs too."""
    if not cpus:
        return {}
    heading, *rows = (line.split() for line in host.text_of(f"{host.PROC}/softirqs").split("\n"))
    counts = {}
    for column, title in enumerate(heading, 1):
        cpu = int(title.removeprefix("CPU"))
        if cpu in cpus:
            counts[cpu] = sum(int(row[column]) for row in rows)
    return counts
