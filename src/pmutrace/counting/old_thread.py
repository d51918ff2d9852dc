"""Open counters on the calling thread for native/writer, and for nothing else."""

from __future__ import annotations

import os

from pmutrace._native import oldcounters as native
from pmutrace.counting import host, kinds, opening
from pmutrace.counting.kinds import GETRUSAGE, SWITCH_RECORDS
from pmutrace.counting.opening import Refusal
from pmutrace.counting.thread import Part, mapped_reads_allowed, software_way
from pmutrace.events.event import Event
from pmutrace.system import syscalls

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_ARM_USER_ACCESS = 2  # The "rdpmc" bit of config1.


class ThreadCounters:
    """A native reader, and the parts of each of its groups in the order that it holds them."""

    def __init__(self, slots: int, *, for_blocks: bool = False, inherit: bool = False) -> None:
        """Counters for trace events are pinned. Those `for_blocks` are timed, and may be multiplexed."""
        self.reader = native.Reader(slots, for_blocks)
        self.groups: list[list[Part]] = []
        self._pinned, self._inherit = not for_blocks, inherit
        self._may_map = not inherit and mapped_reads_allowed()
        self._watching: bool | None = None

    def add(self, parts: Sequence[Part]) -> None:
        """Open and start one group. A part that cannot be counted gets its `refusal`, and the rest go on."""
        ways = self._ways([part.event for part in parts])
        members: list[tuple[int, int, int]] = []
        opened = []
        try:
            for part, way in zip(parts, ways, strict=True):
                try:
                    fd = self._open(part, way, members[0][0] if members else -1)
                except Refusal as refusal:
                    part.refusal = refusal.detached()
                else:
                    members.append((fd, part.slot, way))
                    opened.append(part)
            if members:
                self.reader.add_group(members)
        except BaseException:
            for fd, _, _ in members:
                os.close(fd)
            raise
        if members:
            self.groups.append(opened)
            # Last of all: a member from another PMU that joins a live group reads 0.
            syscalls.ioctl(members[0][0], opening.ENABLE)
        for part in parts:
            if part.refusal and part.refusal.has_other_source and not self._inherit:
                self._add_switches(part)
            elif part.refusal and part.refusal.fits_alone and not kinds.must_stay_grouped(part.event):
                part.refusal = None
                self.add([part])

    def _ways(self, events: list[Event]) -> list[int]:
        ways = [software_way(event) for event in events]
        if self._may_map and native.WAY_READ not in ways:
            if set(ways) == {native.WAY_RING} or self._watch_switches():
                return ways
        elif self._may_map and all(map(kinds.is_core, events)) and _has_direct_reads():
            return [native.WAY_DIRECT] * len(events)
        return [native.WAY_READ] * len(events)

    def _open(self, part: Part, way: int, leader: int) -> int:
        event, leads = part.event, leader < 0
        settings = {
            "read_format": opening.FORMAT_GROUP | opening.FORMAT_TIMES,
            "disabled": int(leads),
            "pinned": int(leads and (self._pinned or event.pinned)),
            "exclusive": int(leads and event.exclusive),
            "inherit": int(self._inherit),
        }
        if way == native.WAY_RING:
            settings |= opening.QUIET_RING | {"sample_period": 1}
        elif way == native.WAY_DIRECT and os.uname().machine == "aarch64":
            settings["config1"] = event.config1 | _ARM_USER_ACCESS
        fd, part.user_only = opening.open_counter(event, 0, -1, leader, **settings)
        try:
            return native.set_aside(fd) if self._pinned else fd
        except OSError as error:
            raise opening.refusal(error, event, 0, -1) from None

    def _watch_switches(self) -> bool:
        if self._watching is None:
            self._watching = False
            try:
                fd = opening.open_side_band(0, -1, context_switch=1, disabled=1)
            except OSError:
                return False
            try:
                self.reader.watch_switches(fd)
                syscalls.ioctl(fd, opening.ENABLE)
                self._watching = True
            except OSError:
                pass  # No locked memory is left, so read() it is.
            finally:
                os.close(fd)
        return self._watching

    def _add_switches(self, part: Part) -> None:
        if self._may_map:
            self._watch_switches()
        mapped = self.reader.add_group([(-1, part.slot, native.WAY_SWITCHES)])
        part.refusal, part.source = None, SWITCH_RECORDS if mapped else GETRUSAGE
        self.groups.append([part])


def _has_direct_reads() -> bool:
    # With two kinds of core, a thread that moves in mid-read could name a register that is not there.
    if len(host.core_pmus()) != 1:
        return False
    return os.uname().machine != "aarch64" or host.sysctl("perf_user_access") == 1
