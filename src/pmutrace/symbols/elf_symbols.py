"""Read one symbol table of an ELF file."""

from __future__ import annotations

import bisect
import struct
from array import array
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from pmutrace.symbols.elf_headers import name_at

_STT_NOTYPE, _STT_FUNC, _STT_FILE, _STT_GNU_IFUNC = 0, 2, 4, 10
_TYPE_MASK, _BINDING_MASK = 0x0F, 0xF0
_ROW = {64: struct.Struct("<IBxHQQ"), 32: struct.Struct("<IIIBxH")}
_FIELD_ORDER = {64: itemgetter(0, 1, 2, 3, 4), 32: itemgetter(0, 3, 4, 1, 2)}
_INFO_OFFSET = {64: 4, 32: 12}

_Row = tuple[int, int, int, int, int]  # the name's offset, the info byte, the section, the address, the size


class Function(NamedTuple):
    name: str
    address: int
    indirect: bool  # If true, the address is that of code which chooses the real function.
    size: int
    file: str | None  # the source file, for a static function


class SymbolTable:
    """A recording needs few of a file's symbols, so each symbol is decoded only when it is needed."""

    def __init__(self, data: bytes, names: bytes, bits: int, is_full: bool) -> None:
        """`is_full` is true for .symtab, and false for .dynsym, which has only what other files may use."""
        self._data, self._names, self._bits, self._is_full = data, names, bits, is_full
        self._layout, self._reorder = _ROW[bits], _FIELD_ORDER[bits]
        if len(data) % self._layout.size:
            raise ValueError("a symbol table ends in the middle of a symbol")
        self._info_bytes = data[_INFO_OFFSET[bits] :: self._layout.size]

    def imports(self) -> set[str]:
        """The names that are used here and defined in another file."""
        return {name_at(self._names, name) for name, _, section, _, _ in self._rows() if name and not section}

    def functions(self) -> list[Function]:
        """All the functions that are defined here."""
        return [self._function(index, row) for index, row in enumerate(self._rows()) if _is_function(row)]

    def address_of_label(self, name: str) -> int | None:
        labels = (row for row in self._rows() if self._is_label(row))
        return next((row[3] for row in labels if name_at(self._names, row[0]) == name), None)

    def nearest(self, address: int, lowest: int) -> tuple[list[Function], list[tuple[int, str]]]:
        """The functions and the labels that begin last, at or before `address` and not before `lowest`.

        One function can have several names, so these are lists. A label is given as (address, name).
        Labels that come before the functions are left out.
        """
        functions: list[Function] = []
        labels: list[tuple[int, str]] = []
        addresses, order = self._by_address
        for position in reversed(range(bisect.bisect_right(order, address, key=addresses.__getitem__))):
            index = order[position]
            if addresses[index] < lowest:
                break
            row: _Row = self._reorder(self._layout.unpack_from(self._data, index * self._layout.size))
            name, _, _, start, size = row
            if size and _is_function(row):
                functions.insert(0, self._function(index, row))
                lowest = start
            elif self._is_label(row) and (not labels or labels[0][0] == start):
                labels.append((start, name_at(self._names, name)))
        return functions, labels

    @cached_property
    def _by_address(self) -> tuple[memoryview, array[int]]:
        """The address of each symbol, and the symbols' indexes in the order of their addresses."""
        words = memoryview(self._data)
        addresses = words.cast("Q")[1::3] if self._bits == 64 else words.cast("I")[1::4]
        return addresses, array("I", sorted(range(len(addresses)), key=addresses.__getitem__))

    def _rows(self) -> Iterator[_Row]:
        return map(self._reorder, self._layout.iter_unpack(self._data))

    def _function(self, index: int, row: _Row) -> Function:
        name, info, _, address, size = row
        file = None if info & _BINDING_MASK else self._source_file(index)
        return Function(name_at(self._names, name), address, info & _TYPE_MASK != _STT_FUNC, size, file)

    def _source_file(self, index: int) -> str | None:
        """In the table, the local symbols of a source file follow a symbol that names the file."""
        found = self._info_bytes.rfind(_STT_FILE, 0, index)
        if found < 0:
            return None
        return (
            name_at(self._names, self._layout.unpack_from(self._data, found * self._layout.size)[0]) or None
        )

    def _is_label(self, row: _Row) -> bool:
        """A label is a symbol with no size, as in assembly. Only a full table shows where its code ends."""
        name, info, section, _, size = row
        if size or not section or not self._is_full or info & _TYPE_MASK not in (_STT_NOTYPE, _STT_FUNC):
            return False
        # Names such as arm64's $x and the assembler's .L1 are no names of functions.
        return self._names[name : name + 1] not in b"\0$."


def _is_function(row: _Row) -> bool:
    _, info, section, _, _ = row
    return section != 0 and info & _TYPE_MASK in (_STT_FUNC, _STT_GNU_IFUNC)
