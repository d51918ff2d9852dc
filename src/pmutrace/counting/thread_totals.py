"""Count every thread of some processes from outside, so that a report includes threads with no events."""

from __future__ import annotations

import mmap
import os
import struct
from contextlib import ExitStack

from pmutrace.counting import host, kinds, opening, targets
from pmutrace.counting.contexts import events_of
from pmutrace.counting.opening import Refusal
from pmutrace.events.event import SOFTWARE
from pmutrace.system import syscalls
from pmutrace.trace.thread_totals import ThreadTotal, Totals

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Sequence

    from pmutrace.counting.contexts import Context
    from pmutrace.events.event import Event

_COMM, _FORK, _READ = 3, 7, 8  # PERF_RECORD_*
_LEAST_BODY = {_COMM: 24, _FORK: 32, _READ: 40}
_SAMPLE_TIME = 4
_HEAD = 1024  # the place of data_head in a ring's first page
_RING_BYTES = 64 << 10  # This is enough for about 500 threads.
# Each new thread copies every event, so their number is limited. The first counter is split by thread on up
# to _MOST_CPUS CPUs, and later ones only while all fit in _MOST_EVENTS.
_MOST_EVENTS, _MOST_CPUS, _MOST_RUNNING_THREADS = 64, 256, 200
_FROM_EXEC = {"disabled": 1, "enable_on_exec": 1}
_BY_THREAD = {"inherit_stat": 1, "sample_id_all": 1, "sample_type": _SAMPLE_TIME, **opening.QUIET_RING}


class ThreadTotals:
    """The totals of a command that has not called exec yet, or of running processes.

    Counters that cannot be opened are left out. Each thread of a command writes a record of its counts when
    it ends, which needs an event on each CPU. In running processes, a new thread is counted together with
    the thread that starts it.
    """

    def __init__(self, contexts: Iterable[Context], pids: Sequence[int], *, is_command: bool) -> None:
        self._threads = [(pid, tid) for pid in pids for tid in targets.live_threads(pid)]
        self._names = {tid: host.text_of(f"{host.PROC}/{tid}/comm") for _, tid in self._threads}
        self._is_command = is_command
        self._held = ExitStack()
        self._counters: dict[str, list[tuple[tuple[int, int], int]]] = {}  # each thread with a descriptor
        self._rings: dict[str, list[mmap.mmap]] = {}
        cpus = host.online_cpus()
        if not 0 < len(self._threads) <= _MOST_RUNNING_THREADS:
            return
        for context in contexts:
            event, *others = events_of(context)
            # A second breakpoint or probe would use up a resource that the program's own counter needs.
            if others or not (event.type == SOFTWARE or kinds.is_core(event)):
                continue
            has_room = len(cpus) * (len(self._rings) + 1) <= (_MOST_EVENTS if self._rings else _MOST_CPUS)
            if not (is_command and has_room and self._open(context.field, event, cpus)):
                self._open(context.field, event, ())

    def close(self) -> None:
        self._held.close()

    def read(self) -> Totals | None:
        if not self._counters:
            return None
        counts: dict[tuple[int, int], dict[str, int]] = {thread: {} for thread in self._threads}
        first, is_whole = counts[self._threads[0]], {}
        for field, counters in self._counters.items():
            # A thread that ends between these two steps stays in the first thread's count.
            ended = [struct.unpack_from("IIQ", body) for kind, body in self._records(field) if kind == _READ]
            readings = [struct.unpack("QQQ", syscalls.read(fd, 24).ljust(24, b"\0")) for _, fd in counters]
            _, enabled, running = zip(*readings, strict=True)
            is_whole[field] = sum(running) >= 0.999 * (max(enabled) if field in self._rings else sum(enabled))
            for (thread, _), (count, _, _) in zip(counters, readings, strict=True):
                counts[thread][field] = counts[thread].get(field, 0) + count
            for pid, tid, count in ended:
                count, own = min(count, first[field]), counts.setdefault((pid, tid), {})
                first[field] -= count
                own[field] = own.get(field, 0) + count
        names = self._read_names()
        is_split = all(field in self._rings and not any(map(_is_full, self._rings[field])) for field in first)
        if self._is_command and not is_split:
            names[self._threads[0][1]] += " and others"
        threads = [ThreadTotal(pid, tid, names.get(tid, ""), each) for (pid, tid), each in counts.items()]
        return Totals(is_whole, threads)

    def _open(self, field: str, event: Event, cpus: Sequence[int]) -> bool:
        settings = {"inherit": 1, "pinned": 0, "disabled": 0, "read_format": opening.FORMAT_TIMES}
        settings |= _FROM_EXEC if self._is_command else {}
        settings |= _BY_THREAD if cpus else {}
        settings |= {"comm": 1, "task": 1} if cpus and not self._rings else {}
        counters, rings = [], []
        with ExitStack() as opened:
            try:
                if cpus:
                    # This is not inherited, so the kernel never swaps the thread's events with a child's.
                    opened.callback(os.close, opening.open_side_band(self._threads[0][1], -1, disabled=1))
                for thread in self._threads:
                    for cpu in cpus or [-1]:
                        fd, _ = opening.open_counter(event, thread[1], cpu, **settings)
                        opened.callback(os.close, fd)
                        counters.append((thread, fd))
                for _, fd in counters if cpus else ():
                    rings.append(opened.enter_context(mmap.mmap(fd, mmap.PAGESIZE + _RING_BYTES)))
            except (Refusal, OSError):
                return False
            self._held.push(opened.pop_all())
        self._counters[field] = counters
        if rings:
            self._rings[field] = rings
        return True

    def _records(self, field: str) -> Iterator[tuple[int, bytes]]:
        """The type and the body of each record that we use. The kernel stops writing when a ring is full."""
        for ring in self._rings.get(field, ()):
            data, at = ring[mmap.PAGESIZE : mmap.PAGESIZE + _head(ring)], 0
            while at + 8 <= len(data):
                kind, _, size = struct.unpack_from("IHH", data, at)
                body = data[at + 8 : at + size]
                if kind in _LEAST_BODY and len(body) >= _LEAST_BODY[kind]:
                    yield kind, body
                at += max(size, 8)

    def _read_names(self) -> dict[int, str]:
        names, records = dict(self._names), self._records(next(iter(self._rings), ""))
        for kind, body in sorted(records, key=lambda record: struct.unpack("Q", record[1][-8:])):
            if kind == _COMM:
                name = body[8:].partition(b"\0")[0]
                names[struct.unpack_from("II", body)[1]] = name.decode(errors="backslashreplace")
            elif kind == _FORK:
                _, _, tid, parent = struct.unpack_from("IIII", body)
                names[tid] = names.get(parent, "")
        return names


def _head(ring: mmap.mmap) -> int:
    return int(struct.unpack_from("Q", ring, _HEAD)[0])


def _is_full(ring: mmap.mmap) -> bool:
    return _head(ring) + 64 >= _RING_BYTES
