"""Find the function that holds a place, in an ELF file, in the kernel or in a JIT compiler's map."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from pmutrace.symbols import elf


class Symbol(NamedTuple):
    start: int
    end: int
    name: str
    file: str | None = None


class Table:
    def __init__(self, symbols: Iterable[Symbol] = (), build_id: str = "") -> None:
        """Of several names for one function, the plainest wins."""
        self.symbols = sorted(symbols, key=lambda s: (s.start, s.name[:1] != "_", -len(s.name), s.name))
        self.build_id = build_id
        self._starts = [symbol.start for symbol in self.symbols]

    def find(self, place: int) -> Symbol | None:
        index = bisect.bisect_right(self._starts, place) - 1
        return self.symbols[index] if index >= 0 and place < self.symbols[index].end else None

    def start_of(self, name: str) -> int | None:
        return next((symbol.start for symbol in self.symbols if symbol.name == name), None)


def of_elf(file: elf.Elf, by_address: bool = False) -> Table:
    """By file offset, unless `by_address`."""
    loads = [(0, 2**64, 0)] if by_address else file.loads()
    symbols = (
        Symbol(each.address + shift, each.address + shift + each.size, each.name, each.file)
        for each in file.functions()
        for start, end, shift in loads
        if start <= each.address < end and (each.size or by_address)
    )
    return Table(symbols, file.build_id())


def of_kallsyms(path: str) -> Table:
    """By address. It is empty for a user from whom the kernel hides its addresses."""
    try:
        with open(path, errors="replace") as file:
            rows = sorted((int(row[0], 16), row[1], row[2]) for row in map(str.split, file))
    except (OSError, ValueError, IndexError):
        return Table()
    pairs = itertools.pairwise(rows)
    return Table(
        Symbol(start, after[0], name) for (start, kind, name), after in pairs if kind in "tTwW" and start
    )


def of_jit_map(lines: Iterable[str]) -> Table:
    """By address. Code that was put where other code had been has no name, as the map gives no times."""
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
