"""Pair beginnings with ends, into slices that nest as Perfetto requires and carry their counts."""

from __future__ import annotations

import heapq

from pmutrace.export.perfetto.packets import encodable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.export.perfetto.packets import Packets

    Counts = Sequence[int | None]


class Meter:
    """What one thread or task has counted, of counters that go on while it does not run."""

    __slots__ = ("_paused_at", "_since", "doubts")

    def __init__(self, counters: int) -> None:
        self._paused_at: Counts = [0] * counters
        self._since: Counts | None = None
        self.doubts: dict[str, int] = {}  # how often each reason to be inexact has come up

    def read(self, readings: Counts) -> Counts:
        if self._since is None:
            return self._paused_at
        return [
            None if base is None or since is None or now is None else base + now - since
            for base, since, now in zip(self._paused_at, self._since, readings, strict=True)
        ]

    def resume(self, readings: Counts) -> None:
        self._since = readings

    def pause(self, readings: Counts) -> None:
        counts = self.read(readings)
        if None in counts:
            self.doubt("unread")
            counts = [old if new is None else new for old, new in zip(self._paused_at, counts, strict=True)]
        self._paused_at, self._since = counts, None

    def doubt(self, reason: str) -> None:
        # A new dictionary, as open slices hold on to the one that they began with.
        self.doubts = self.doubts | {reason: self.doubts.get(reason, 0) + 1}


class OwnMeter(Meter):
    """A thread's, of counters that are its own."""

    __slots__ = ()

    def read(self, readings: Counts) -> Counts:
        return readings


class Slice:
    __slots__ = ("arguments", "begin", "counts", "doubts", "lane", "losses", "meter", "name")

    def __init__(self, lane: Lane, name: str, begin: int, arguments: list[tuple[str, object]]) -> None:
        self.lane, self.name, self.begin, self.arguments = lane, name, begin, arguments
        self.counts: Counts = ()
        self.meter: Meter | None = None
        self.doubts: dict[str, int] = {}
        self.losses = 0


class Lane:
    """A track of slices. One that outlives the slice it began in moves to a track beside."""

    __slots__ = ("_last_end", "_name", "_packets", "_spare", "stack", "track")

    def __init__(self, packets: Packets, track: int, name: str) -> None:
        self._packets, self.track, self._name = packets, track, name
        self._last_end = 0
        self._spare: list[
            tuple[int, int]
        ] = []  # a heap of the time from which a track is free, and the track
        self.stack: list[Slice] = []

    def open(self, name: str, time: int, arguments: list[tuple[str, object]]) -> Slice:
        # A slice is written when it ends, after those in it. At one time Perfetto would nest them wrongly.
        if self.stack and time <= self.stack[-1].begin:
            time = self.stack[-1].begin + 1
        self.stack.append(opened := Slice(self, name, max(time, self._last_end), arguments))
        return opened

    def close(self, slice_: Slice, time: int) -> None:
        stack, time = self.stack, max(time, slice_.begin)
        if stack and stack[-1] is slice_:
            stack.pop()
        elif slice_ in stack:
            del stack[stack.index(slice_) :]
        else:
            return self._write(self._spare_track(slice_.begin, time), slice_, time)
        self._last_end = time = max(time, self._last_end)
        return self._write(self.track, slice_, time)

    def _write(self, track: int, slice_: Slice, end: int) -> None:
        self._packets.begin(track, slice_.begin, slice_.name, slice_.arguments)
        self._packets.end(track, end)

    def _spare_track(self, begin: int, end: int) -> int:
        if self._spare and self._spare[0][0] <= begin:
            track = heapq.heappop(self._spare)[1]
        else:
            track = self._packets.track(parent_uuid=self.track, name=encodable(f"{self._name}, overlapping"))
        heapq.heappush(self._spare, (end, track))
        return track
