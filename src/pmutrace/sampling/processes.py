"""What each sampled thread was called, and what its process had mapped, at any time."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator

from pmutrace.tuples import NamedTuple

_LOST, _COMM, _EXIT, _FORK, _MMAP2 = 2, 3, 4, 7, 10  # PERF_RECORD_*
_HEADER = struct.Struct("=IHH")
_MMAP2_BODY = struct.Struct("=IIQQQ8xQ16x")


class Mapping(NamedTuple):
    since: int
    start: int
    end: int
    offset: int
    inode: int
    path: str


class Names(dict[int, list[tuple[int, bytes]]]):
    """Each thread's (since, name) pairs, oldest first. One that was there before us is looked up once."""

    def __missing__(self, tid: int) -> list[tuple[int, bytes]]:
        try:
            with open(f"/proc/{tid}/comm", "rb") as file:
                name = file.read().removesuffix(b"\n")
        except OSError:
            name = b"swapper" if tid == 0 else b""
        return self.setdefault(tid, [(0, name)])


class Processes:
    def __init__(self) -> None:
        self.names = Names()
        self.lost_records = 0
        self._mappings: dict[int, list[Mapping]] = {}
        self._ended: list[int] = []
        self._forgettable: list[int] = []

    def learn(self, pid: int) -> list[Mapping]:
        """A process's mappings. For one that was there before us, they come from /proc."""
        if pid not in self._mappings:
            self._mappings[pid] = list(_read_maps(pid))
            self.names[pid]
        return self._mappings[pid]

    def update(self, batches: Iterable[bytes]) -> None:
        """Apply the side-band records of all CPUs, in time order."""
        for time, kind, body in sorted(record for batch in batches for record in _records(batch)):
            if kind == _MMAP2:
                pid, _, start, size, offset, inode = _MMAP2_BODY.unpack_from(body)
                path = os.fsdecode(body[_MMAP2_BODY.size :].partition(b"\0")[0])
                self.learn(pid).append(Mapping(time, start, start + size, offset, inode, path))
            elif kind == _COMM:
                history = self.names[struct.unpack_from("=4xI", body)[0]]
                history[:] = [*history[-8:], (time, body[8:].partition(b"\0")[0])]
            elif kind == _FORK:
                pid, parent, tid, parent_tid = struct.unpack_from("=4I", body)
                self.names[tid] = [(time, self.names[parent_tid][-1][1])]
                if pid != parent:
                    self._mappings[pid] = list(self.learn(parent))
            elif kind == _EXIT:
                self._ended.append(struct.unpack_from("=8xI", body)[0])
            elif kind == _LOST:
                self.lost_records += struct.unpack_from("=8xQ", body)[0]

    def mapping_at(self, pid: int, address: int, time: int) -> Mapping | None:
        earlier = (mapping for mapping in reversed(self.learn(pid)) if mapping.since <= time)
        return next((mapping for mapping in earlier if mapping.start <= address < mapping.end), None)

    def forget_ended(self) -> set[int]:
        """Drop the threads that ended a round ago, whose last samples have been read. Returns them."""
        gone = {tid for tid in self._forgettable if not os.path.exists(f"/proc/{tid}")}
        self._forgettable, self._ended = self._ended, []
        for tid in gone:
            self.names.pop(tid, None)
            self._mappings.pop(tid, None)
        return gone


def _records(batch: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at < len(batch):
        kind, _, size = _HEADER.unpack_from(batch, at)
        body, at = batch[at + _HEADER.size : at + size], at + size
        yield int.from_bytes(body[-8:], "little"), kind, body[:-8]


def _read_maps(pid: int) -> Iterator[Mapping]:
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            lines = file.read().splitlines()
    except OSError:
        return
    for line in lines:
        span, access, offset, _, inode, *path = line.split(maxsplit=5)
        if b"x" in access:
            start, end = (int(bound, 16) for bound in span.split(b"-"))
            yield Mapping(0, start, end, int(offset, 16), int(inode), os.fsdecode(b"".join(path)))
