"""Read the records that change what a process has mapped."""

from __future__ import annotations

from pmutrace.trace.addresses import KERNEL_PID, Began, Mapped
from pmutrace.trace.perfdata.binary import Bytes

KERNEL = "[kernel.kallsyms]"

_MMAP, _COMM, _FORK, _MMAP2, _KSYMBOL = 1, 3, 7, 10, 17  # PERF_RECORD_*
_IS_DATA = _IS_SYNTHESIZED = 1 << 13
_HAS_BUILD_ID = 1 << 14
_GUEST_MODES = (4, 5)
_UNREGISTER = 1


def parse(kind: int, misc: int, time: int, source: Bytes) -> Mapped | Began | None:
    if kind == _COMM:
        return Began(time, source.number("i"), None)
    if kind == _FORK:
        pid, parent = source.unpack("ii")
        # For a process that was already running, perf synthesizes a fork and then lists all its mappings.
        return Began(time, pid, None if misc & _IS_SYNTHESIZED else parent)
    if kind == _KSYMBOL:
        start, size, _, flags = source.unpack("QIHH")
        name = f"[{source.text(source.left)}]"
        return None if flags & _UNREGISTER else Mapped(time, KERNEL_PID, start, start + size, 0, name)
    if misc & _IS_DATA or misc & 7 in _GUEST_MODES:
        return None
    pid, _, start, size, offset = source.unpack("iiQQQ")
    inode, build_id = 0, b""
    if kind == _MMAP2 and misc & _HAS_BUILD_ID:
        length, build_id = source.unpack("B3x20s8x")
        build_id = build_id[:length]
    elif kind == _MMAP2:
        inode = source.number("8xQ16x")
    return Mapped(time, pid, start, start + size, offset, source.text(source.left), inode, build_id.hex())


def with_build_id(mapped: Mapped, build_ids: dict[str, str]) -> Mapped:
    if mapped.build_id:
        return mapped
    return mapped._replace(
        build_id=build_ids.get(KERNEL if mapped.path.startswith(KERNEL) else mapped.path, "")
    )
