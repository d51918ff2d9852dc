"""Name any place in an ELF file's code. Few symbols are ever asked for, so each is decoded only then."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from functools import cached_property

from pmutrace.symbols import elf, sections
from pmutrace.symbols.symtab import Symbol, Table

_LABEL, _FUNCTION, _SOURCE_FILE, _INDIRECT_FUNCTION = 0, 2, 4, 10
_TYPE, _BINDING = 0x0F, 0xF0


class _Symbols:
    """One symbol table."""

    def __init__(self, names: bytes, rows: Iterable[tuple[int, ...]], is_full: bool) -> None:
        self._names = names
        # Address, size, place in the table, name and info.
        self._functions: list[tuple[int, ...]] = []
        self._files: list[tuple[int, int]] = []
        self.labels: list[tuple[int, str]] = []
        for index, (at, info, section, address, size) in enumerate(rows):
            kind = info & _TYPE
            if size:
                if section and kind in (_FUNCTION, _INDIRECT_FUNCTION):
                    self._functions.append((address, size, index, at, info))
            elif kind == _SOURCE_FILE:
                self._files.append((index, at))
            # Only a full table tells where a label's code ends. arm64's $x only says that code follows.
            elif is_full and section and kind in (_LABEL, _FUNCTION) and names[at : at + 1] not in b"\0$.":
                self.labels.append((address, sections.text(names, at)))
        self._functions.sort()

    def nearest(self, address: int) -> list[Symbol]:
        """The functions that begin last, at or before an address."""
        end = bisect.bisect_left(self._functions, (address + 1,))
        first = bisect.bisect_left(self._functions, self._functions[end - 1][:1]) if end else 0
        return [
            Symbol(
                start,
                start + size,
                sections.text(self._names, at),
                None if info & _BINDING else self._file(index),
            )
            for start, size, index, at, info in self._functions[first:end]
        ]

    def _file(self, index: int) -> str | None:
        after = bisect.bisect_left(self._files, (index,))
        return sections.text(self._names, self._files[after - 1][1]) or None if after else None


class CodeNames(Table):
    """Functions, stubs, and assembly code that has only labels. By file offset, unless `by_address`."""

    def __init__(self, file: elf.Elf, debug_files: Iterable[elf.Elf], by_address: bool) -> None:
        super().__init__((), file.build_id())
        self._loads = [(0, 2**64, 0)] if by_address else file.loads()
        self._ranges, self._plt = file.code_ranges(), file.plt()
        self._tables = [
            _Symbols(names, rows, kind == sections.SYMTAB)
            for each in (file, *debug_files)
            for kind in (sections.SYMTAB, sections.DYNSYM)
            for names, rows in each.tables(kind)
        ]
        self._labels = sorted(label for table in self._tables for label in table.labels)
        self._found: list[Symbol] = []

    def __bool__(self) -> bool:
        return bool(self._tables)

    def find(self, place: int) -> Symbol | None:
        after = bisect.bisect_left(self._found, (place + 1,))
        if after and place < self._found[after - 1].end:
            return self._found[after - 1]
        for start, end, shift in self._loads:
            if start <= place - shift < end and (found := self._at(place - shift)):
                found = Symbol(found.start + shift, found.end + shift, found.name, found.file, shift)
                bisect.insort(self._found, found, key=lambda each: each[:2])
                return found
        return None

    def start_of(self, name: str) -> int | None:
        """Of a label."""
        return next((address for address, label in self._labels if label == name), None)

    def _at(self, address: int) -> Symbol | None:
        nearest = Table(symbol for table in self._tables for symbol in table.nearest(address))
        if found := nearest.find(address) or (address in self._plt and self._stubs.find(address)):
            return found
        after = bisect.bisect_left(self._labels, (address + 1,))
        if not after:
            return None
        start, name = self._labels[after - 1]
        # A label's code ends at the next function, or with its section.
        is_own = not nearest.symbols or nearest.symbols[-1].end <= start
        is_near = any(first <= start and address < last for first, last in self._ranges)
        return Symbol(start, address + 1, name) if is_own and is_near else None

    @cached_property
    def _stubs(self) -> Table:
        return Table(Symbol(address, address + size, name) for address, size, name in self._plt.stubs())
