"""Sum samples by perf's sort keys."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from pmutrace.analysis.perf_samples import UNKNOWN, Place, Sample
from pmutrace.symbols.frame import KERNEL

Key = tuple[str, ...]


def command_of(sample: Sample) -> str:
    return sample.comm or f":{-1 if sample.tid is None else sample.tid}"


def _symbol(place: Place) -> str:
    return f"[{'k' if place.kind == KERNEL else '.'}] {place.name}{' (inlined)' if place.is_inlined else ''}"


def _source_line(place: Place) -> str:
    return f"{os.path.basename(place.file)}:{place.line}" if place.file and place.line else "??:0"


def _number(value: int | None, width: int) -> str:
    return "-" if value is None else f"{value:0{width}}"


OF_SAMPLE: dict[str, Callable[[Sample], str]] = {
    "comm": command_of,
    "pid": lambda sample: f"{_number(sample.tid, 1):>7}:{command_of(sample)}",  # perf means the thread.
    "tgid": lambda sample: f"{_number(sample.pid, 1):>7}:{command_of(sample)}",
    "cpu": lambda sample: _number(sample.cpu, 3),
}
OF_PLACE: dict[str, Callable[[Place], str]] = {
    "dso": lambda place: os.path.basename(place.module),
    "symbol": _symbol,
    "srcline": _source_line,
    "srcfile": lambda place: os.path.basename(place.file or UNKNOWN),
}


class Filter(NamedTuple):
    """Which samples to count. An empty set allows every value."""

    comms: frozenset[str] = frozenset()
    pids: frozenset[int] = frozenset()
    tids: frozenset[int] = frozenset()
    dsos: frozenset[str] = frozenset()
    symbols: frozenset[str] = frozenset()
    symbol_part: str = ""
    hides_unresolved: bool = False
    hides_kernel: bool = False
    hides_user: bool = False

    def keeps_thread(self, sample: Sample) -> bool:
        return (
            (not self.comms or sample.comm in self.comms)
            and (not self.pids or sample.pid in self.pids)
            and (not self.tids or sample.tid in self.tids)
        )

    def keeps_place(self, place: Place | None) -> bool:
        name, module = (place.name, place.module) if place else (UNKNOWN, UNKNOWN)
        return (
            (not self.dsos or module in self.dsos or os.path.basename(module) in self.dsos)
            and (not self.symbols or name in self.symbols)
            and self.symbol_part in name
            and not (self.hides_unresolved and name == UNKNOWN)
            and not (self.hides_kernel if place and place.kind == KERNEL else self.hides_user)
        )


class Entry:
    __slots__ = ("chains", "children", "counts", "period", "samples")

    def __init__(self) -> None:
        self.period = self.children = 0.0
        self.samples = 0
        self.chains: Counter[Key] = Counter()  # The periods of its stacks, innermost name first.
        self.counts: Counter[Key] = Counter()  # Their samples.


class Histogram:
    """One event's samples. With `children`, a row also sums the samples that have it further up the stack.

    `chains` says which part of each stack a row keeps: "caller" for the frames that it called, "callee" for
    those that called it, or "" for none. The words are perf's, for the end that is printed first.
    """

    def __init__(self, keys: list[str], kept: Filter, children: bool = False, chains: str = "") -> None:
        self.keys, self.entries = keys, dict[Key, Entry]()
        self.period = self.kept_period = 0.0
        self.samples = 0
        self.has_chains = False
        self._filter, self._children, self._chains = kept, children, chains
        self._cells: dict[Place | None, Key | None] = {}

    def add(self, sample: Sample) -> None:
        self.period += sample.period
        self.samples += 1
        self.has_chains |= sample.has_chain
        if not self._filter.keeps_thread(sample):
            return
        shared = [OF_SAMPLE[key](sample) if key in OF_SAMPLE else "" for key in self.keys]
        leaf, seen = sample.leaf, set()
        names = tuple(place.name for place in sample.frames) if self._chains and sample.has_chain else ()
        for depth, place in [(-1, leaf), *(enumerate(sample.frames) if self._children else ())]:
            if (cells := self._cells_of(place)) is None or cells in seen:
                continue
            seen.add(cells)
            key = tuple(own or other for own, other in zip(cells, shared, strict=True))
            entry = self.entries.get(key) or self.entries.setdefault(key, Entry())
            entry.children += sample.period
            if depth < 0:
                entry.period += sample.period
                entry.samples += 1
                self.kept_period += sample.period
            if names:
                chain = (
                    names if depth < 0 else names[: depth + 1] if self._chains == "caller" else names[depth:]
                )
                entry.chains[chain] += sample.period
                entry.counts[chain] += 1

    def by_first_keys(self, count: int) -> Histogram:
        """The same samples, summed by only the first `count` keys. The rows have no stacks or children."""
        summed = Histogram(self.keys[:count], self._filter)
        summed.period, summed.kept_period, summed.samples = self.period, self.kept_period, self.samples
        for key, entry in self.entries.items():
            row = summed.entries.setdefault(key[:count], Entry())
            row.period += entry.period
            row.samples += entry.samples
        return summed

    def decay(self, factor: float) -> None:
        """Multiply all periods so far by `factor`, and drop the rows that have become tiny."""
        self.period *= factor
        if not factor:
            self.samples = 0
        self.kept_period *= factor
        self._cells.clear()
        for key, entry in list(self.entries.items()):
            entry.period *= factor
            entry.children *= factor
            if entry.children * 20_000 <= self.period or not factor:
                del self.entries[key]

    def _cells_of(self, place: Place | None) -> Key | None:
        if place not in self._cells:
            cells = ("" if k not in OF_PLACE else OF_PLACE[k](place) if place else UNKNOWN for k in self.keys)
            self._cells[place] = tuple(cells) if self._filter.keeps_place(place) else None
        return self._cells[place]
