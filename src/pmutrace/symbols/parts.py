"""Get the names of the addresses in one part of a trace, whatever the trace's format."""

from __future__ import annotations

import os
import struct

from pmutrace.symbols import frame, jit, modules, stored, symtab
from pmutrace.symbols.debug_files import open_regular
from pmutrace.symbols.mappings import KERNEL_PID, Mapping, Spaces
from pmutrace.symbols.resolver import Resolver
from pmutrace.trace import addresses
from pmutrace.trace.catalog import Part
from pmutrace.trace.reader import Reader

_KERNEL_START = 1 << 63


def symbols_of(trace: Reader, part: Part) -> stored.Symbols:
    """Our own traces store their names. For a recording made by perf, the names are looked up now."""
    if part.addresses is None:
        try:
            return stored.load(part.folder)
        except stored.Damaged as damaged:
            trace.add_damage(damaged.place)
            return stored.Symbols({})
    machine = os.uname()
    recorded_on = (part.env.get("hostname"), part.env.get("kernel_release"))
    is_here = recorded_on == (machine.nodename, machine.release)
    spaces, low_kernel = _replay(part.addresses.changes, is_here)
    resolver = Resolver(spaces, _Modules(part.addresses.recorded, is_here))
    try:
        for pid, address, time in struct.iter_unpack("qQq", part.addresses.hits):
            resolver.note(pid, address, time)
        found = resolver.symbols()
    finally:
        resolver.close()
    if low_kernel is None:
        return found
    unnamed = [(0, frame.Frame("[kernel]", frame.KERNEL, "[kernel]"))]
    places = {at: unnamed if at[1] >= low_kernel else history for at, history in found.places.items()}
    return stored.Symbols(places, offsets=found.offsets)


class _Modules(modules.Modules):
    """Adds the maps that JIT compilers leave for perf. They are used only on the machine that recorded."""

    def __init__(self, recorded: int, is_here: bool) -> None:
        super().__init__(recorded)
        self._is_here = is_here
        self._maps: dict[int, symtab.Table] = {}

    def jit(self, pid: int) -> symtab.Table:
        if pid not in self._maps:
            file = open_regular(f"/tmp/perf-{pid}.map") if self._is_here else None
            # A later process may have had the same pid.
            self._maps[pid] = jit.read(file, 0, self._recorded / 1e9)
        return self._maps[pid]


def _replay(changes: list[addresses.Mapped | addresses.Began], is_here: bool) -> tuple[Spaces, int | None]:
    """Build the address spaces from perf's records.

    For a 32-bit machine, this also returns the kernel's first address, since the highest bit of a 64-bit
    address does not tell kernel from user space there.
    """
    spaces, low_kernel = Spaces(), None
    for change in changes:
        if isinstance(change, addresses.Mapped):
            mapping = Mapping(*change[2:])
            if change.pid != addresses.KERNEL_PID:
                spaces.map(change.pid, change.time, mapping)
            elif mapping.end > _KERNEL_START:
                if is_here and not mapping.build_id and mapping.path.startswith(modules.KERNEL):
                    mapping = mapping._replace(build_id=modules.running_kernel().build_id)
                # An old perf records that the kernel begins at address 0.
                spaces.map(KERNEL_PID, change.time, mapping._replace(start=max(mapping.start, _KERNEL_START)))
            elif start := max(mapping.start, mapping.offset):
                low_kernel = min(start, low_kernel or start)
        elif change.pid == KERNEL_PID:
            continue
        elif change.parent in (None, KERNEL_PID):
            spaces.exec(change.pid, change.time)
        else:
            spaces.fork(change.pid, change.parent or 0, change.time)
    return spaces, low_kernel
