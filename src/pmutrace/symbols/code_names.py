"""Find the name of any address in an ELF file's code."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from functools import cached_property

from pmutrace.symbols import elf
from pmutrace.symbols.symtab import Symbol, Table, preference


class CodeNames(Table):
    """The names of functions, of PLT stubs, and of assembly code that has only labels.

    They are looked up by file offset or, with `by_address`, by the address that the linker gave.
    """

    def __init__(self, file: elf.Elf, debug_files: Iterable[elf.Elf], by_address: bool) -> None:
        super().__init__((), file.build_id())
        self._loads = [(0, 2**64, 0)] if by_address else file.loads()
        self._code_ranges, self._plt = file.code_ranges(), file.plt()
        self._code_start = min((start for start, _ in self._code_ranges), default=0)
        self._tables = [table for each in (file, *debug_files) for table in each.symbol_tables()]
        self._found: list[Symbol] = []  # earlier results, sorted by start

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
        """The address of a label, such as the kernel's `_text`."""
        addresses = (table.address_of_label(name) for table in self._tables)
        return next((address for address in addresses if address is not None), None)

    def _at(self, address: int) -> Symbol | None:
        functions: list[Symbol] = []
        labels: list[tuple[int, str]] = []
        for table in self._tables:
            its_functions, its_labels = table.nearest(address, self._code_start)
            functions += [Symbol(f.address, f.address + f.size, f.name, f.file) for f in its_functions]
            labels += its_labels
        function = max(reversed(functions), key=preference, default=None)
        if function and address < function.end:
            return function
        if address in self._plt and (stub := self._stubs.find(address)):
            return stub
        if not labels:
            return None
        start, name = max(labels)
        # A label's code ends at the next function, or at the end of its section.
        follows_function = not function or function.end <= start
        is_same_section = any(first <= start and address < last for first, last in self._code_ranges)
        return Symbol(start, address + 1, name) if follows_function and is_same_section else None

    @cached_property
    def _stubs(self) -> Table:
        return Table(Symbol(address, address + size, name) for address, size, name in self._plt.stubs())
