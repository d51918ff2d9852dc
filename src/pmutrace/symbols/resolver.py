"""Find the frame for an address, from the file that was mapped there at that time."""

from __future__ import annotations

import os
from collections.abc import Iterable

from pmutrace.symbols import frame
from pmutrace.symbols.demangling import demangle
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.lines import Location
from pmutrace.symbols.mappings import KERNEL_PID, Mapping, Spaces, is_kernel, owner
from pmutrace.symbols.modules import KERNEL, Module, Modules
from pmutrace.symbols.stored import Offsets, Places, Symbols
from pmutrace.symbols.symtab import Kallsyms, Symbol

_NOT_REAL_FILES = ("[", "/memfd:", "/dev/zero")


class _Region:
    """One mapping of a process from the time `since` on, or the addresses that lay in no mapping."""

    def __init__(self, pid: int, mapping: Mapping | None, since: int, modules: Modules) -> None:
        self.pid, self.since = pid, since
        self.module: Module | None = None
        self.shift = 0  # what to add to an address for its offset in the module
        self.may_be_generated = mapping is not None  # whether a JIT compiler may have put code here
        if mapping and mapping.path and not mapping.path.startswith("//anon"):
            self.module = modules.of(pid, mapping, since)
            self.may_be_generated = self.module.path.startswith(_NOT_REAL_FILES)
            if not mapping.path.startswith(KERNEL):
                self.shift = mapping.offset - mapping.start
        self.addresses: set[int] = set()  # those that were noted
        self.maybe_returns: set[int] = set()  # those of them that may be return addresses


class Resolver:
    """Either call `frame` for each address, or call `note` for each and then `symbols` once."""

    def __init__(self, spaces: Spaces, modules: Modules) -> None:
        self._spaces, self._modules = spaces, modules
        self._noted: dict[int, dict[tuple[Mapping | None, int], _Region]] = {}  # by pid, mapping and `since`
        self._of_ended: list[_Region] = []
        self._defined: dict[tuple[int, int], Frame] = {}
        self._functions: dict[tuple[Module, Symbol], Frame] = {}

    def frame(self, pid: int, address: int, time: int) -> Frame:
        if defined := self._defined.get((owner(pid, address), address)):
            return defined
        return self._frame(self._region_at(pid, address, time), address)[0]

    def function_at(self, pid: int, address: int, time: int) -> Frame:
        """Like `frame`, but faster, because it looks for no line and no inlined function."""
        region = self._region_at(pid, address, time)
        module = region.module
        if module and not is_kernel(address) and (symbol := module.find(address + region.shift)):
            return function(symbol, module.path, module.table.build_id)
        return self.frame(pid, address, time)

    def note(self, pid: int, address: int, time: int, is_return: bool | None = None) -> None:
        """Remember an address for `symbols`. This opens the address's file, but does not read it yet.

        A return address gets the name of the byte before it, because that byte is part of the call.
        `is_return` is None if the caller does not know which kind of address it is.
        """
        if is_return and address:
            address -= 1
        pid = owner(pid, address)
        mapping, since, _ = self._spaces.at(pid, address, time)
        regions = self._noted.setdefault(pid, {})
        region = regions.get((mapping, since))
        if region is None:
            region = regions[mapping, since] = _Region(pid, mapping, since, self._modules)
        if region.may_be_generated and pid != KERNEL_PID and address not in region.addresses:
            self._modules.hold_jit(pid)
        region.addresses.add(address)
        if is_return is None and address:
            region.maybe_returns.add(address)

    def define(self, pid: int, address: int, named: Frame) -> None:
        """Give a frame to a number that is no real address, such as a Python line. Pid 0 is every process."""
        self._defined[pid, address] = named

    def end_process(self, pid: int) -> None:
        """Call it after a process's last address. `symbols` has its addresses until `drop_ended`."""
        self._of_ended += self._noted.pop(pid, {}).values()

    def drop_ended(self) -> None:
        for pid in {region.pid for region in self._of_ended} - self._noted.keys():
            self._modules.release_jit(pid)
        self._of_ended.clear()

    def symbols(self, clock_offset: int = 0) -> Symbols:
        """The frames of all noted addresses. `clock_offset` is added to each time, to match the events."""
        running = (region for of_pid in self._noted.values() for region in of_pid.values())
        regions = sorted((*self._of_ended, *running), key=lambda region: region.since)
        places: Places = {}
        before_returns: Places = {}
        offsets: Offsets = {}
        for region in regions:
            self._add_frames(region, region.addresses, clock_offset, places, offsets)
        for region in regions:
            calls = (each - 1 for each in region.maybe_returns if (region.pid, each - 1) not in places)
            self._add_frames(region, calls, clock_offset, before_returns, offsets)
        for (pid, address), history in before_returns.items():
            if history != places[pid, address + 1]:
                places[pid, address] = history
        for key, named in self._defined.items():
            places[key] = [(0, named)]
        return Symbols(places, offsets=offsets)

    def close(self) -> None:
        self._modules.close()

    def _region_at(self, pid: int, address: int, time: int) -> _Region:
        mapping, since, _ = self._spaces.at(pid, address, time)
        return _Region(owner(pid, address), mapping, since, self._modules)

    def _add_frames(
        self, region: _Region, addresses: Iterable[int], clock_offset: int, places: Places, offsets: Offsets
    ) -> None:
        """Regions must be added in the order of time. The addresses of one frame share one history."""
        first_histories: dict[Frame, list[tuple[int, Frame]]] = {}
        for address in addresses:
            named, offset = self._frame(region, address)
            key = (region.pid, address)
            if key not in places:
                places[key] = first_histories.setdefault(named, [(0, named)])
                named = places[key][0][1]  # Equal frames are kept in memory only once.
            elif places[key][-1][1] != named:
                places[key] = [*places[key], (region.since + clock_offset, named)]
            if offset is not None:
                offsets[region.pid, address, named] = offset

    def _frame(self, region: _Region, address: int) -> tuple[Frame, int | None]:
        """The frame, and how many bytes into its function the address lies, if that is known."""
        module, offset = region.module, address + region.shift
        if module and (symbol := module.find(offset)):
            named = self._functions.get((module, symbol))
            if named is None:
                describe = _kernel_function if is_kernel(address) else _user_function
                named = self._functions[module, symbol] = describe(module, symbol)
            if not is_kernel(address) and (locations := module.locations(offset - symbol.shift)):
                named = _with_lines(named, locations)
            return named, offset - module.slide - symbol.start
        if is_kernel(address):
            name = _bracketed(module.path) if module and not module.path.startswith(KERNEL) else "[kernel]"
            return Frame(name, frame.KERNEL, name), None
        if region.may_be_generated and (symbol := self._modules.jit(region.pid).find(address)):
            return Frame(symbol.name, frame.NATIVE, "[jit]"), None
        return Frame(_bracketed(module.path), frame.NATIVE, module.path) if module else frame.UNKNOWN, None


def function(symbol: Symbol, path: str, build_id: str) -> Frame:
    """The frame of a function in a program or library, with no line."""
    name = demangle(symbol.name)
    mangled = None if name == symbol.name else symbol.name
    return Frame(name, frame.NATIVE, path, symbol.file, None, mangled, symbol.start, build_id or None)


def _kernel_function(module: Module, symbol: Symbol) -> Frame:
    is_in_module = isinstance(module.table, Kallsyms) and symbol.file
    return Frame(demangle(symbol.name), frame.KERNEL, symbol.file if is_in_module else "[kernel]")


def _user_function(module: Module, symbol: Symbol) -> Frame:
    named = function(symbol, module.path, module.table.build_id)
    if first := module.locations(symbol.start - symbol.shift):
        return named._replace(file=first[-1].file, first_line=first[-1].line)
    return named


def _with_lines(named: Frame, locations: list[Location]) -> Frame:
    """Add the line to a function's frame, and a frame for each function that is inlined at that line."""
    outer = None
    for location in reversed(locations):
        # If both have the same name, the compiler split one function and inlined one half in the other.
        if outer and location.function not in (None, outer.function):
            inlined = demangle(location.function or "")
            named = Frame(inlined, module=named.module, build_id=named.build_id, inlined_in=named)
        home = named.home if not named.inlined_in else None
        named = named._replace(
            file=location.file, line=location.line, first_file=None if home == location.file else home
        )
        outer = location
    return named


def _bracketed(path: str) -> str:
    return path if path.startswith("[") else f"[{os.path.basename(path)}]"
