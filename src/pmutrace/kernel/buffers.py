"""A channel's memory in the kernel: for each CPU, a ring and a slot of state."""

from __future__ import annotations

import mmap
import os
import struct
from collections.abc import Sequence

from pmutrace.control.settings import Channel
from pmutrace.errors import Error
from pmutrace.kernel.bpf import objects
from pmutrace.system import sysfs

# A slot fills a cache line. Offsets in it:
SLOT_SIZE = 64
ENABLED = 0  # 4 bytes
SEQUENCE = 4  # 4 bytes: moves whenever a program begins an event
LOST = 8  # 8 bytes
UNANNOUNCED = 16  # 8 bytes: reserved since the recorder was last woken

_MIB = 1 << 20
_DEFAULT_SIZE, _DEFAULT_TOTAL, _MAX_SIZE = 8 * _MIB, 256 * _MIB, 1024 * _MIB
_IDLE_SIZE = 256 * 1024  # A CPU out of scope only ever tells of new tasks.


def _possible_cpus() -> int:
    return max(sysfs.parse_ranges(sysfs.read("/sys/devices/system/cpu/possible") or "0")) + 1


def ring_size(wanted: int, cpus: int) -> int:
    """The kernel takes a power of two, of a page or more."""
    if wanted > _MAX_SIZE:
        raise Error(f"a kernel buffer of {wanted:,} bytes for each CPU is too large: the most is 1 GiB")
    wanted = wanted or max(_MIB, min(_DEFAULT_SIZE, _DEFAULT_TOTAL // cpus))
    return max(mmap.PAGESIZE, 1 << (wanted - 1).bit_length())


class Buffers:
    def __init__(self, owner: objects.Objects, channel: Channel, cpus: tuple[int, ...] | None) -> None:
        online = sysfs.online_cpus()
        self.slots = max(_possible_cpus(), online[-1] + 1)
        # A CPU that comes online later has no ring, so its events are counted as lost.
        self.cpus = range(self.slots) if cpus is None else cpus
        self.asked_size = ring_size(channel.buffer_size, len(cpus or online))
        # What an overwriting channel keeps is outside the ring, which only has to keep up.
        self.size = ring_size(0, len(cpus or online)) if channel.overwrite else self.asked_size
        self.sizes = {cpu: self.size if cpu in self.cpus else _IDLE_SIZE for cpu in online}
        self.rings = {cpu: owner.ring(size) for cpu, size in self.sizes.items()}
        self.ring_array = owner.by_cpu(objects.ARRAY_OF_MAPS, self.rings)
        self.state = owner.shared(self.slots * SLOT_SIZE)

    def enable(self, enabled: bool) -> None:
        for cpu in self.cpus:
            self.state.memory[cpu * SLOT_SIZE + ENABLED] = enabled

    def lost(self, cpu: int) -> int:
        return int(struct.unpack_from("Q", self.state.memory, cpu * SLOT_SIZE + LOST)[0])


def hand_over(old: Sequence[Buffers], new: Sequence[Buffers]) -> None:
    """Enable `new` in place of `old`, one CPU at a time, from that CPU, where nothing else then runs."""
    allowed = os.sched_getaffinity(0)
    changes = [(buffers, True) for buffers in new] + [(buffers, False) for buffers in old]
    try:
        for cpu in sorted({cpu for buffers, _ in changes for cpu in buffers.cpus}):
            stores = [(buffers.state.memory, enabled) for buffers, enabled in changes if cpu in buffers.cpus]
            at = cpu * SLOT_SIZE + ENABLED
            try:
                os.sched_setaffinity(0, {cpu})
            except OSError:  # It is offline, or outside our cpuset.
                pass
            for memory, enabled in stores:
                memory[at] = enabled
    finally:
        os.sched_setaffinity(0, allowed)
