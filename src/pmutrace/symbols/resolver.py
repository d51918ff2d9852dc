"""Name an address by what was mapped there at the time."""

from __future__ import annotations

import os
from typing import NamedTuple

from pmutrace.symbols import frame
from pmutrace.symbols.demangling import demangle
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.mappings import KERNEL_PID, Mapping, Spaces, owner
from pmutrace.symbols.modules import KERNEL, Module, Modules
from pmutrace.symbols.stored import Offsets, Symbols
from pmutrace.symbols.symtab import Kallsyms, Symbol

_NO_FILES = ("[", "/memfd:", "/dev/zero")


class _Place(NamedTuple):
    module: Module | None  # None for memory with no file, and where nothing is known
    offset: int
    is_mapped: bool = True

    @property
    def may_be_generated(self) -> bool:
        return self.is_mapped and (not self.module or self.module.path.startswith(_NO_FILES))


class Resolver:
    """Either ask `frame` for each address, or `note` them all and then take `symbols`."""

    def __init__(self, spaces: Spaces, modules: Modules) -> None:
        self._spaces, self._modules = spaces, modules
        self._noted: dict[tuple[int, int], dict[int, _Place]] = {}
        self._unsure: set[tuple[int, int]] = set()
        self._defined: dict[tuple[int, int], Frame] = {}
        self._frames: dict[tuple[Module, int], Frame] = {}
        self._offsets: Offsets = {}

    def frame(self, pid: int, address: int, time: int) -> Frame:
        if defined := self._defined.get((owner(pid, address), address)):
            return defined
        mapping, since, _ = self._spaces.at(pid, address, time)
        return self._frame(owner(pid, address), address, self._place(pid, address, mapping, since))

    def function_at(self, pid: int, address: int, time: int) -> Frame:
        """As `frame`, but quick: it looks for no line and no inlined function."""
        mapping, since, _ = self._spaces.at(pid, address, time)
        module, offset, _ = self._place(pid, address, mapping, since)
        if address >> 63 or not (module and (symbol := module.find(offset))):
            return self.frame(pid, address, time)
        return function(symbol, module.path, module.table.build_id)

    def note(self, pid: int, address: int, time: int, is_return: bool | None = None) -> tuple[int, int]:
        """Take hold of the address's file, and read nothing yet. Returns the times that this note covers.

        A return address is named by the byte before it, which is part of the call. None means either kind.
        """
        address -= bool(is_return and address)
        mapping, since, until = self._spaces.at(pid, address, time)
        key = (owner(pid, address), address)
        history = self._noted.setdefault(key, {})
        if since not in history:
            history[since] = place = self._place(pid, address, mapping, since)
            if place.may_be_generated and key[0] != KERNEL_PID:
                self._modules.hold_jit(pid)
        if is_return is None and address:
            self._unsure.add(key)
        return since, until

    def define(self, pid: int, address: int, named: Frame) -> None:
        """Name an address that stands for something else, such as a Python line. Pid 0 is every process."""
        self._defined[pid, address] = named

    def symbols(self, clock_offset: int = 0) -> Symbols:
        """The frames of all that was noted. `clock_offset` turns the times into those of the events."""
        found = {key: self._history(key, 0, clock_offset) for key in self._noted}
        for pid, address in self._unsure:
            if (pid, address - 1) not in found:
                before = self._history((pid, address), 1, clock_offset)
                if before != found[pid, address]:
                    found[pid, address - 1] = before
        defined = {key: [(0, named)] for key, named in self._defined.items()}
        return Symbols(found | defined, offsets=self._offsets)

    def close(self) -> None:
        self._modules.close()

    def _history(self, key: tuple[int, int], back: int, clock_offset: int) -> list[tuple[int, Frame]]:
        frames: list[tuple[int, Frame]] = []
        for since, place in sorted(self._noted[key].items()):
            named = self._frame(key[0], key[1] - back, place._replace(offset=place.offset - back))
            if not frames or frames[-1][1] != named:
                frames.append((since + clock_offset if frames else 0, named))
            offset = place.module.offset_in_function(place.offset - back) if place.module else None
            if offset is not None and offset >= 0:
                self._offsets[key[0], key[1] - back, named] = offset
        return frames

    def _place(self, pid: int, address: int, mapping: Mapping | None, since: int) -> _Place:
        if mapping is None or not mapping.path or mapping.path.startswith("//anon"):
            return _Place(None, address, mapping is not None)
        offset = address if mapping.path.startswith(KERNEL) else address - mapping.start + mapping.offset
        return _Place(self._modules.of(pid, mapping, since), offset)

    def _frame(self, pid: int, address: int, place: _Place) -> Frame:
        module, offset, _ = place
        in_kernel = pid == KERNEL_PID and bool(address >> 63)
        if module and (module, offset) in self._frames:
            return self._frames[module, offset]
        if module and (symbol := module.find(offset)):
            named = _in_kernel(module, symbol) if in_kernel else _in_file(module, symbol, offset)
            return self._frames.setdefault((module, offset), named)
        if in_kernel:
            is_module = module and not module.path.startswith(KERNEL)
            name = _bracketed(module.path) if module and is_module else "[kernel]"
            return Frame(name, frame.KERNEL, name)
        if place.may_be_generated and (symbol := self._modules.jit(pid).find(address)):
            return Frame(symbol.name, frame.NATIVE, "[jit]")
        return Frame(_bracketed(module.path), frame.NATIVE, module.path) if module else frame.UNKNOWN


def _in_kernel(module: Module, symbol: Symbol) -> Frame:
    is_in_module = isinstance(module.table, Kallsyms) and symbol.file
    return Frame(demangle(symbol.name), frame.KERNEL, symbol.file if is_in_module else "[kernel]")


def _in_file(module: Module, symbol: Symbol, offset: int) -> Frame:
    named = function(symbol, module.path, module.table.build_id)
    if first := module.locations(symbol.start - symbol.shift):
        named = named._replace(file=first[-1].file, first_line=first[-1].line)
    outer = None
    for location in reversed(module.locations(offset - symbol.shift)):
        if outer and location.function not in (None, outer.function):
            inlined = demangle(location.function or "")
            named = Frame(inlined, module=module.path, build_id=named.build_id, inlined_in=named)
        # Otherwise the compiler split the function, and inlined one half in the other.
        home = named.home if not named.inlined_in else None
        named = named._replace(
            file=location.file, line=location.line, first_file=None if home == location.file else home
        )
        outer = location
    return named


def function(symbol: Symbol, path: str, build_id: str) -> Frame:
    name = demangle(symbol.name)
    mangled = None if name == symbol.name else symbol.name
    return Frame(name, frame.NATIVE, path, symbol.file, None, mangled, symbol.start, build_id or None)


def _bracketed(path: str) -> str:
    return path if path.startswith("[") else f"[{os.path.basename(path)}]"
