"""Tables that find the function at an address: in an ELF file, in the kernel, or in a JIT compiler's map."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable
from typing import NamedTuple

from pmutrace.symbols import elf


class Symbol(NamedTuple):
    start: int
    end: int
    name: str
    file: str | None = None
    shift: int = 0  # what was added to the address that the linker gave


def preference(symbol: Symbol) -> tuple[int, bool, int, str]:
    """A key that sorts by address. Of several names for one function, it puts the plainest name last."""
    return symbol.start, not symbol.name.startswith("_"), -len(symbol.name), symbol.name


class Table:
    def __init__(self, symbols: Iterable[Symbol] = (), build_id: str = "") -> None:
        self.symbols = sorted(symbols, key=preference)
        self.build_id = build_id
        self._starts = [symbol.start for symbol in self.symbols]

    def __bool__(self) -> bool:
        return bool(self.symbols)

    def find(self, place: int) -> Symbol | None:
        index = bisect.bisect_right(self._starts, place) - 1
        return self.symbols[index] if index >= 0 and place < self.symbols[index].end else None

    def start_of(self, name: str) -> int | None:
        return next((symbol.start for symbol in self.symbols if symbol.name == name), None)


def of_elf(file: elf.Elf, by_address: bool = False) -> Table:
    """The functions of a file and of its debug file, by file offset or, with `by_address`, by address."""
    loads = [(0, 2**64, 0)] if by_address else file.loads()
    symbols = (
        Symbol(each.address + shift, each.address + shift + each.size, each.name, each.file, shift)
        for each in file.functions()
        for start, end, shift in loads
        if start <= each.address < end and (each.size or by_address)
    )
    return Table(symbols, file.build_id())


class Kallsyms(Table):
    """The kernel's symbols, by address. A symbol's `file` is its kernel module.

    The file has over 100,000 lines, so a line is parsed only when it is needed.
    """

    def __init__(self, path: str) -> None:
        super().__init__()
        try:
            with open(path, "rb") as file:
                # All addresses have the same width, so sorting the lines sorts by address.
                self._lines = sorted(file.read().splitlines())
        except OSError:
            self._lines = []

    def __bool__(self) -> bool:
        """False if the kernel hides its addresses from this user, in which case it shows zeros."""
        return bool(self._lines) and bool(self._lines[-1].partition(b" ")[0].strip(b"0"))

    def find(self, place: int) -> Symbol | None:
        after = bisect.bisect_right(self._lines, b"%016x~" % place)
        if not 0 < after < len(self._lines):
            return None
        first = bisect.bisect_left(self._lines, self._lines[after - 1][:16])
        rows = [line.decode(errors="replace").split() for line in self._lines[first:after]]
        try:
            start, end = (int(self._lines[at][:16], 16) for at in (first, after))
            code = [(row[2], row[3] if row[3:] else None) for row in rows if start and row[1] in "tTwW"]
            return Table(Symbol(start, end, name, module) for name, module in code).find(place)
        except (ValueError, IndexError):
            return None

    def start_of(self, name: str) -> int | None:
        ending = re.compile(rb"([0-9a-f]+) [tTwW] " + re.escape(name.encode(errors="replace")))
        return next((int(found[1], 16) for found in map(ending.fullmatch, self._lines) if found), None)


def of_jit_map(lines: Iterable[str]) -> Table:
    """The symbols of a JIT compiler's map, by address.

    Where the compiler used an address for two functions, neither is named, because the map has no times.
    """
    symbols = set()
    for line in lines:
        try:
            start, size, name = line.strip().split(maxsplit=2)
            symbols.add(Symbol(int(start, 16), int(start, 16) + int(size, 16), name))
        except ValueError:
            continue
    overlapping: set[Symbol] = set()
    furthest = Symbol(0, 0, "")
    for symbol in sorted(symbols):
        if symbol.start < furthest.end and symbol.name != furthest.name:
            overlapping |= {symbol, furthest}
        furthest = max(furthest, symbol, key=lambda each: each.end)
    return Table(symbols - overlapping)
