"""Find the function that holds an address, in an ELF file or in the kernel."""

from __future__ import annotations

import bisect
import itertools
import os
import struct
from collections.abc import Iterator

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SYMBOL = struct.Struct("<IBxHQQ")  # Elf64_Sym
_FUNCTION_TYPES = (2, 10)  # STT_FUNC, STT_GNU_IFUNC
_DEBUG_FILES = "/usr/lib/debug/.build-id"


class Table:
    def __init__(self, functions: list[tuple[int, int, str]]) -> None:
        """Each function is (start, end, name). Of several names for one, the plainest wins."""
        self._functions = sorted(functions, key=lambda f: (f[0], f[2][:1] != "_", -len(f[2]), f[2]))
        self._starts = [start for start, _, _ in self._functions]

    def name(self, place: int) -> str | None:
        index = bisect.bisect_right(self._starts, place) - 1
        return self._functions[index][2] if index >= 0 and place < self._functions[index][1] else None


def of_kernel() -> Table:
    """By address. It is empty for a user from whom the kernel hides its addresses."""
    try:
        with open("/proc/kallsyms", errors="replace") as file:
            rows = sorted((int(row[0], 16), row[1], row[2]) for row in map(str.split, file))
    except OSError:
        return Table([])
    pairs = itertools.pairwise(rows)
    return Table(
        [(start, after[0], name) for (start, kind, name), after in pairs if kind in "tTwW" and start]
    )


def of_file(path: str) -> Table:
    """By file offset. It is empty for a file that is not 64-bit ELF."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as file:
            elf = ELFFile(file)
            loads = [segment.header for segment in elf.iter_segments("PT_LOAD")]
            functions = list(_functions(elf)) if elf.elfclass == 64 else []
            if debug_path := _debug_file(elf):
                with open(debug_path, "rb") as debug_file:
                    functions += _functions(ELFFile(debug_file))
    except (OSError, ELFError, struct.error, ValueError):
        return Table([])
    return Table(
        [
            (start - load.p_vaddr + load.p_offset, end - load.p_vaddr + load.p_offset, name)
            for start, end, name in functions
            for load in loads
            if load.p_vaddr <= start < load.p_vaddr + load.p_filesz
        ]
    )


def _functions(elf: Any) -> Iterator[tuple[int, int, str]]:
    # pyelftools takes some 50 µs for each symbol, so it only finds the tables.
    for table in (*elf.iter_sections("SHT_SYMTAB"), *elf.iter_sections("SHT_DYNSYM")):
        text = table.stringtable.data()
        for name, info, section, value, size in _SYMBOL.iter_unpack(table.data()):
            if info & 15 in _FUNCTION_TYPES and section and size:
                yield value, value + size, text[name : text.index(0, name)].decode(errors="replace")


def _debug_file(elf: Any) -> str | None:
    for note in (note for section in elf.iter_sections("SHT_NOTE") for note in section.iter_notes()):
        if note.n_type == "NT_GNU_BUILD_ID":
            path = f"{_DEBUG_FILES}/{note.n_desc[:2]}/{note.n_desc[2:]}.debug"
            return path if os.path.isfile(path) else None
    return None
