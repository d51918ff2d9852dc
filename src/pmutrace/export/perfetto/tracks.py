"""The tracks of one host: its processes, threads and counters."""

from __future__ import annotations

from collections.abc import Hashable

from pmutrace.export.perfetto.callstacks import Callstacks
from pmutrace.export.perfetto.packets import Packets, encodable

SCHEDULING = "scheduling"  # the key in `drawn_periods` for the CPUs' scheduling
_MAX_ID = 2**31 - 1


def is_id(number: object) -> bool:
    return isinstance(number, int) and 0 <= number <= _MAX_ID


class Host:
    """What all the traces of one host share, so that a thread is the same thread in each."""

    def __init__(self, packets: Packets) -> None:
        self.packets, self.callstacks = packets, Callstacks(packets)
        self.pids: dict[int, int] = {}  # by tid
        self.outer_ids: dict[int, int] = {}  # maps an id in a pid namespace to the host's id
        self._described: dict[tuple[int, int], str] = {}
        self._tracks: dict[Hashable, int] = {}
        self.drawn_periods: dict[Hashable, list[tuple[int, int]]] = {}

    def describe(self, pid: int, tid: int, name: str) -> None:
        """Note a thread's process and name.

        The name is used only if no event gives another, because a new process still has its parent's name.
        """
        self.pids[tid], self._described[pid, tid] = pid, name

    def finish(self) -> None:
        for pid, tid in self._described:
            self.thread(pid, tid)
        self.packets.flush()

    def process(self, pid: int, name: str = "") -> int:
        if (key := ("process", pid)) not in self._tracks:
            name = name or self._described.get((pid, pid), "")
            self._tracks[key] = self.packets.track(
                process={"pid": pid, "process_name": encodable(name) or None}
            )
        return self._tracks[key]

    def thread(self, pid: int | None, tid: int, name: str = "") -> int:
        pid = self.pids[tid] = self.pids.get(tid, tid) if pid is None else pid
        if (key := ("thread", pid, tid)) not in self._tracks:
            self.process(pid, name if tid == pid else "")
            name = name or self._described.get((pid, tid), "")
            thread = {"pid": pid, "tid": tid, "thread_name": encodable(name) or None}
            self._tracks[key] = self.packets.track(thread=thread)
        return self._tracks[key]

    def group(self, name: str, parent: int | None = None) -> int:
        """The track with this name and parent, which all traces share. It holds instants and other tracks."""
        if (key := ("group", name, parent)) not in self._tracks:
            self._tracks[key] = self.packets.track(name=encodable(name), parent_uuid=parent)
        return self._tracks[key]

    def mark_drawn(self, what: Hashable, begin: int, end: int) -> None:
        """Record the period for which a thread's track, or the scheduling, has been drawn.

        Channels that ran at the same time recorded the same work, and one track must not show it twice.
        """
        self.drawn_periods.setdefault(what, []).append((begin, end))

    def is_drawn(self, what: Hashable, time: int) -> bool:
        return any(first <= time <= last for first, last in self.drawn_periods.get(what, ()))
