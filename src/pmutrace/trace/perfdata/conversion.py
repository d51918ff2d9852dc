"""The Python side of the C converter. It does the rare work: new files, event classes and mappings."""

from __future__ import annotations

import tempfile
from typing import IO, TYPE_CHECKING, NamedTuple

from pmutrace._native.perfdata import Converter
from pmutrace._native.unwind import Unwinder
from pmutrace.trace.addresses import Began, Mapped
from pmutrace.trace.perfdata import attrs, mappings
from pmutrace.trace.perfdata.binary import Bytes, Malformed
from pmutrace.trace.perfdata.classes import Shape
from pmutrace.trace.perfdata.header import Header

if TYPE_CHECKING:
    from pmutrace.trace.perfdata.unwinding import Sections

_Four = tuple[int, int, int, int]
# For each machine: its number in ELF, and perf's numbers for its ip, sp, fp and link register.
_MACHINES = {"x86_64": (62, (8, 7, 6, -1)), "aarch64": (183, (32, 31, 29, 30))}
# A file that was cut short does not name its machine, but each has its own set of registers.
_MACHINES_BY_REGISTERS = {0xFF0FFF: "x86_64", 0x1FFFFFFFF: "aarch64", 0x4001FFFFFFFF: "aarch64"}


class Outcome(NamedTuple):
    has_cpus: int
    hits: bytes
    samples: int
    unknown: int  # records of no declared event
    malformed: int
    guests: int
    cut_stacks: int
    throttles: int
    switch_classes: int  # a bit for each class of context switch that was written


class Conversion:
    def __init__(self, header: Header, recorded: int, files: list[IO[bytes]]) -> None:
        self.header, self.recorded = header, recorded
        self.shapes: dict[int, Shape] = {}
        self.changes: list[Mapped | Began] = []
        self.size = 0  # of the kernel's records so far, decompressed
        self._files = files
        self._malformed = 0
        self._converter = Converter(header.order == ">")
        self._unwinding: tuple[Unwinder, Sections] | None = None

    def add_attr(self, data: bytes, ids: bytes) -> None:
        attr = self.header.add_attr(data, ids)
        self._converter.add_attr(
            attr.ids,
            attr.sample_type,
            attr.read_format,
            attr.branch_type,
            attr.user_registers,
            attr.interrupt_registers,
            attr.period,
            "sample_id_all" in attr.flags,
            "inherit" in attr.flags and bool(attr.sample_type & attrs.TID),
            attr.calls_are_branches,
        )

    def feed(self, data: bytes, at: int) -> int:
        end = self._converter.feed(self, data, at)
        self.size += end - at
        return end

    def finish(self) -> Outcome:
        outcome = Outcome(*self._converter.finish(self))
        if not self.shapes:  # With no sample at all, the events are still known by name.
            self.shapes = dict.fromkeys(range(len(self.header.attrs)), Shape([], False, None))
        return outcome._replace(malformed=outcome.malformed + self._malformed)

    def new_stream(self) -> int:
        self._files.append(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        return self._files[-1].fileno()

    def follow(self, kind: int, misc: int, time: int, body: bytes) -> None:
        try:
            change = mappings.parse(kind, misc, time, Bytes(body, self.header.order))
        except Malformed:
            self._malformed += 1
            return
        if change:
            self.changes.append(change)
            if self._unwinding:
                unwinder, sections = self._unwinding
                sections.follow(change)
                unwinder.forget(change.pid)

    def describe(
        self, index: int, members: list[int], shows_cpu: int
    ) -> tuple[tuple[_Four, ...], bool, Unwinder | None, _Four]:
        attr = self.header.attrs[index]
        tracepoint = self.header.tracepoint_of(attr) if attr.sample_type & attrs.RAW else None
        self.shapes[index] = Shape(members, bool(shows_cpu), tracepoint)
        fields = tracepoint.fields if tracepoint else ()
        places = tuple((f.place, f.offset, f.size, f.element.size if f.element else 0) for f in fields)
        name = self.header.texts.get("machine") or _MACHINES_BY_REGISTERS.get(attr.user_registers)
        if attr.sample_type & attrs.STACK_USER and name in _MACHINES and self.header.order == "<":
            machine, registers = _MACHINES[name]
            if all(attr.user_registers >> number & 1 for number in registers if number >= 0):
                return places, True, self._unwinder(machine), registers
        return places, attr.has_stack, None, (-1, -1, -1, -1)

    def _unwinder(self, machine: int) -> Unwinder:
        if not self._unwinding:
            from pmutrace.trace.perfdata.unwinding import Sections  # pyelftools is slow to import.

            sections = Sections(self.header.build_ids, self.recorded)
            for change in self.changes:
                sections.follow(change)
            self._unwinding = Unwinder(machine, sections.locate), sections
        return self._unwinding[0]
