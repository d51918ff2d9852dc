"""Open counters on the calling thread, in the groups that are cheapest to read."""

from __future__ import annotations

from os import close, uname

from pmutrace._native import counters as native
from pmutrace.counting import host, kinds, opening
from pmutrace.counting.kinds import GETRUSAGE, PERF_EVENT, SWITCH_RECORDS
from pmutrace.counting.opening import Refusal
from pmutrace.events.event import SOFTWARE, Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_IS_ARM = uname().machine == "aarch64"
_SOFTWARE_WAYS = {
    **dict.fromkeys((kinds.CPU_CLOCK, kinds.TASK_CLOCK), native.WAY_CLOCK),
    **dict.fromkeys((kinds.PAGE_FAULTS, kinds.MINOR_FAULTS, kinds.MAJOR_FAULTS), native.WAY_RING),
    **dict.fromkeys((kinds.ALIGNMENT_FAULTS, kinds.EMULATION_FAULTS), native.WAY_RING),
    **dict.fromkeys((kinds.CONTEXT_SWITCHES, kinds.MIGRATIONS, kinds.CGROUP_SWITCHES), native.WAY_STILL),
    kinds.DUMMY: native.WAY_STILL,
}

mapped_reads_allowed = native.mapped_reads_allowed


def software_way(event: Event) -> int:
    return _SOFTWARE_WAYS.get(event.config, native.WAY_READ) if event.type == SOFTWARE else native.WAY_READ


class Part:
    """One event, and the result of opening it. The counts of all parts in one slot are summed."""

    __slots__ = ("event", "refusal", "slot", "source", "user_only")

    def __init__(self, event: Event, slot: int) -> None:
        self.event, self.slot = event, slot
        self.refusal: Refusal | None = None
        self.source = PERF_EVENT
        self.user_only = False


class ThreadCounters:
    """A native reader, and the parts of each of its groups in the order that it holds them."""

    def __init__(self, slots: int, *, for_blocks: bool = False, inherit: bool = False) -> None:
        """Counters `for_blocks` may be multiplexed. Others are pinned, as those of trace events are."""
        self.reader = native.Reader(slots)
        self.groups: list[list[Part]] = []
        self._pinned, self._inherit = not for_blocks, inherit
        self._may_map = not inherit and mapped_reads_allowed()

    def add(self, parts: Sequence[Part]) -> None:
        """Open and start one group. If a part cannot be counted, set its `refusal` and go on."""
        ways = self._ways([part.event for part in parts])
        members: list[tuple[int, int, int]] = []
        opened = []
        try:
            for part, way in zip(parts, ways, strict=True):
                try:
                    fd = self._open(part, way, members[0][0] if members else -1)
                except Refusal as refusal:
                    part.refusal = refusal.without_traceback()
                else:
                    members.append((fd, part.slot, way))
                    opened.append(part)
            if members:
                self.reader.add_group(members)
        except BaseException:
            for fd, _, _ in members:
                close(fd)
            raise
        if members:
            self.groups.append(opened)
        for part in parts:
            if part.refusal and part.refusal.has_other_source and not self._inherit:
                self._add_switches(part)
            elif part.refusal and part.refusal.fits_alone and not kinds.must_stay_grouped(part.event):
                part.refusal = None
                self.add([part])

    def _ways(self, events: list[Event]) -> list[int]:
        ways = [software_way(event) for event in events]
        if self._may_map and native.WAY_READ not in ways:
            return ways
        if self._may_map and all(map(kinds.has_register, events)) and has_direct_reads():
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
        elif way == native.WAY_DIRECT and _IS_ARM:
            settings["config1"] = event.config1 | native.ARM_USER_ACCESS
        fd, part.user_only = opening.open_counter(event, 0, -1, leader, **settings)
        return fd

    def _add_switches(self, part: Part) -> None:
        mapped = self.reader.add_switches(part.slot, self._may_map)
        part.refusal, part.source = None, SWITCH_RECORDS if mapped else GETRUSAGE
        self.groups.append([part])


def has_direct_reads() -> bool:
    # With two kinds of core, a thread that migrates during a read could read a register that does not exist.
    if len(host.core_pmus()) != 1:
        return False
    return not _IS_ARM or host.sysctl("perf_user_access") == 1
