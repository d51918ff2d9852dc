"""Pass each thread's changes of state from the fold of the kernel's trace to the folds of programs."""

from __future__ import annotations

import struct

from pmutrace.analysis import namespaces
from pmutrace.analysis.part import host_and_pid

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.analysis.part import PartSums
    from pmutrace.trace.catalog import Part
    from pmutrace.trace.reader import Reader

# For each thread's id, its changes of state as native/fold/waits.c lists them.
Changes = tuple[tuple[int, bytes], ...]


class ThreadStates:
    """The changes in all kernel parts that were recorded with --off-cpu."""

    def __init__(self, trace: Reader, kernels: Sequence[PartSums]) -> None:
        self._by_process: dict[tuple[str, int | None], dict[int, bytes]] = {}
        self._by_host: dict[str, dict[int, bytes]] = {}
        kernels = [part for part in kernels if part.changes]
        self.has_losses = any(part.has_losses for part in kernels)
        for part in kernels:
            lists = {tid: _joined(pieces) for tid, pieces in part.changes.items()}
            self._by_host.setdefault(part.host, {}).update(lists)
            for row in part.threads:
                if row.tid in lists:
                    self._by_process.setdefault((part.host, row.pid), {})[row.tid] = lists[row.tid]
            for (vpid, vtid), threads in namespaces.described(trace, {part.index}).items():
                (pid, tid), *others = threads
                if vtid is not None and pid != vpid and not others and tid in lists:
                    self._by_process.setdefault((part.host, vpid), {}).setdefault(vtid, lists[tid])

    def of(self, part: Part) -> Changes | None:
        """None if the kernel's trace does not cover the program."""
        host, pid = host_and_pid(part)
        found = self._by_host.get(host) if pid is None else self._by_process.get((host, pid))
        return tuple(found.items()) if found else None


def _joined(pieces: list[bytes]) -> bytes:
    """The fold can have several records of one thread. Join their changes in the order of time."""
    return b"".join(sorted(pieces, key=lambda piece: struct.unpack_from("q", piece)))
