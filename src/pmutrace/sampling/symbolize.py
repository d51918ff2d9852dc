"""Name the addresses that were hit, while their binaries are still at hand."""

from __future__ import annotations

import os

from pmutrace.sampling.processes import Mapping
from pmutrace.symbols import stored as symbols
from pmutrace.symbols import symtab


def store(folder: str, hits: dict[tuple[int, int], Mapping | None]) -> None:
    """`hits` has what was mapped at each (pid, address). The kernel's addresses have pid 0."""
    tables: dict[tuple[str, int], symtab.Table] = {}
    names = {}
    for (pid, address), mapping in hits.items():
        if address >> 63:
            key, place, fallback = ("", 0), address, "[kernel]"
        elif mapping and mapping.inode:
            key, place = (mapping.path, mapping.inode), address - mapping.start + mapping.offset
            fallback = f"[{os.path.basename(mapping.path)}]"
        else:
            names[pid, address] = mapping.path if mapping and mapping.path[:1] == "[" else symbols.UNKNOWN
            continue
        if key not in tables:
            tables[key] = _table(pid, *key)
        # A return address can lie just past the function that made the call.
        names[pid, address] = tables[key].name(place) or tables[key].name(place - 1) or fallback
    symbols.store(folder, names)


def _table(pid: int, path: str, inode: int) -> symtab.Table:
    if not path:
        return symtab.of_kernel()
    # The file at that path may have been replaced since, or lie in another mount namespace.
    for candidate in (path, f"/proc/{pid}/root{path}"):
        if os.path.isfile(candidate) and os.stat(candidate).st_ino == inode:
            return symtab.of_file(candidate)
    return symtab.Table([])
