"""Follow the names of threads and the mappings of processes, from the kernel's side-band records."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterable, Iterator
from time import monotonic

from pmutrace.counting.targets import live_threads
from pmutrace.symbols import mappings

_LOST, _COMM, _EXIT, _FORK, _MMAP2 = 2, 3, 4, 7, 10  # PERF_RECORD_*
_BY_EXEC = 1 << 13  # PERF_RECORD_MISC_COMM_EXEC
_KEPT_SECONDS = 1.0
_HEADER = struct.Struct("=IHH")
_MMAP2_BODY = struct.Struct("=IIQQQ8xQ16x")

Change = tuple[int, mappings.Mapping | None]  # a time and a new mapping, or None for an exec or a fork


class Names(dict[int, list[tuple[int, bytes]]]):
    """Each thread's (since, name) pairs, oldest first. A thread that is not known yet is read from /proc."""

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
        self.spaces = mappings.Spaces()
        self._ended: list[int] = []  # the threads that have ended since `forget_ended` last did its work
        self._ended_earlier: list[int] = []
        self._forgot_at = monotonic()

    def learn(self, pid: int) -> None:
        """Read a process's mappings from /proc, if it began before the recording and is not known yet."""
        if pid not in self.spaces and pid != mappings.KERNEL_PID:
            self.spaces.exec(pid, 0)
            # A main thread that has exited shows no mappings, but the other threads still do.
            found = mappings.of_process(pid) or mappings.of_process(min(live_threads(pid), default=pid))
            for mapping in found:
                self.spaces.map(pid, 0, mapping)
            self.names[pid]  # This reads the name while the process is still there.

    def update(self, batches: Iterable[bytes]) -> dict[int, list[Change]]:
        """Apply the side-band records of all CPUs, in time order.

        Returns what changed in each process's mappings.
        """
        changed: dict[int, list[Change]] = {}
        for time, kind, misc, body in sorted(record for batch in batches for record in _records(batch)):
            if kind == _MMAP2:
                pid, _, start, size, offset, inode = _MMAP2_BODY.unpack_from(body)
                path = os.fsdecode(body[_MMAP2_BODY.size :].partition(b"\0")[0])
                self.learn(pid)
                mapping = mappings.Mapping(start, start + size, offset, path, inode)
                self.spaces.map(pid, time, mapping)
                changed.setdefault(pid, []).append((time, mapping))
            elif kind == _COMM:
                pid, tid = struct.unpack_from("=II", body)
                if misc & _BY_EXEC:
                    self.spaces.exec(pid, time)
                    changed.setdefault(pid, []).append((time, None))
                history = self.names[tid]
                history[:] = [*history[-8:], (time, body[8:].partition(b"\0")[0])]
            elif kind == _FORK:
                pid, parent, tid, parent_tid = struct.unpack_from("=4I", body)
                self.names[tid] = [(time, self.names[parent_tid][-1][1])]
                if pid != parent:
                    self.learn(parent)
                    self.spaces.fork(pid, parent, time)
                    changed.setdefault(pid, []).append((time, None))
            elif kind == _EXIT:
                self._ended.append(struct.unpack_from("=8xI", body)[0])
            elif kind == _LOST:
                self.lost_records += struct.unpack_from("=8xQ", body)[0]
        return changed

    def forget_ended(self) -> set[int]:
        """Forget and return the threads that ended over a second ago. Their last events were read by now."""
        if monotonic() < self._forgot_at + _KEPT_SECONDS:
            return set()
        self._forgot_at = monotonic()
        gone = {tid for tid in self._ended_earlier if not os.path.exists(f"/proc/{tid}")}
        self._ended_earlier, self._ended = self._ended, []
        for tid in gone:
            self.names.pop(tid, None)
            self.spaces.forget(tid)
        return gone


def _records(batch: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    """The time, the type, the `misc` flags and the body of each record."""
    at = 0
    while at < len(batch):
        kind, misc, size = _HEADER.unpack_from(batch, at)
        body, at = batch[at + _HEADER.size : at + size], at + size
        yield int.from_bytes(body[-8:], "little"), kind, misc, body[:-8]
