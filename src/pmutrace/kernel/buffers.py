"""A channel's memory in the kernel, which is one ring and one slot of state for each CPU."""

from __future__ import annotations

import mmap
import struct

from pmutrace.control.settings import Channel
from pmutrace.errors import Error
from pmutrace.kernel.bpf import objects
from pmutrace.system import sysfs

# A slot fills one cache line. These are the offsets in it.
SLOT_SIZE = 64
SEQUENCE = 0  # 4 bytes: goes up by one whenever a program begins an event
LOST = 8  # 8 bytes: the number of events that could not be written
SINCE_WAKEUP = 16  # 8 bytes: how many bytes were reserved since the recorder was last woken

_MIB = 1 << 20
_DEFAULT_SIZE, _DEFAULT_TOTAL, _MAX_SIZE = 8 * _MIB, 256 * _MIB, 1024 * _MIB
_SIZE_FOR_STACKS = 64 * _MIB  # A capture takes some kilobytes until the recorder unwinds it.
_IDLE_SIZE = 256 * 1024  # A CPU that is out of scope writes only the state dump events of new tasks.


def slot_count() -> int:
    possible = sysfs.parse_ranges(sysfs.read("/sys/devices/system/cpu/possible") or "0")
    return max(*possible, *sysfs.online_cpus()) + 1


def ring_size(wanted: int, cpus: int, usual: int = _DEFAULT_SIZE) -> int:
    """The size of each CPU's ring. The kernel needs a power of two that is at least a page."""
    if wanted > _MAX_SIZE:
        raise Error(f"a kernel buffer of {wanted:,} bytes for each CPU is too large: the most is 1 GiB")
    wanted = wanted or max(_MIB, min(usual, _DEFAULT_TOTAL // cpus))
    return max(mmap.PAGESIZE, 1 << (wanted - 1).bit_length())


class Buffers:
    def __init__(self, owner: objects.Objects, channel: Channel, cpus: tuple[int, ...] | None) -> None:
        online = sysfs.online_cpus()
        self.slots = slot_count()
        # A CPU that comes online later has no ring, so its events are counted as lost.
        self.cpus = range(self.slots) if cpus is None else cpus
        self.has_stacks = channel.has_stacks()
        usual = _SIZE_FOR_STACKS if self.has_stacks else _DEFAULT_SIZE
        self.asked_size = ring_size(channel.buffer_size, len(cpus or online))
        # An overwriting channel keeps its events outside the ring, so its ring has the usual size.
        self.size = ring_size(0 if channel.overwrite else channel.buffer_size, len(cpus or online), usual)
        self.sizes = {cpu: self.size if cpu in self.cpus else _IDLE_SIZE for cpu in online}
        self.rings = {cpu: owner.ring(size) for cpu, size in self.sizes.items()}
        self.ring_array = owner.by_cpu(objects.ARRAY_OF_MAPS, self.rings)
        self.state = owner.shared(self.slots * SLOT_SIZE)

    def lost_without_ring(self) -> dict[int, int]:
        """The number of lost events for each CPU that came online after the start, if it had any."""
        return {cpu: lost for cpu in range(self.slots) if cpu not in self.rings and (lost := self.lost(cpu))}

    def lost(self, cpu: int) -> int:
        return int(struct.unpack_from("Q", self.state.memory, cpu * SLOT_SIZE + LOST)[0])

    def place_of_loss(self, cpu: int) -> tuple[int, int]:
        """The array that `lost` reads, and the offset in it."""
        return self.state.fd, cpu * SLOT_SIZE + LOST
