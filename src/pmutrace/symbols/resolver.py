"""Name an address by what was mapped there at the time."""

from __future__ import annotations

import os
from typing import NamedTuple

from pmutrace.symbols import frame
from pmutrace.symbols.demangling import demangle
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.mappings import KERNEL_PID, Mapping, Spaces, owner
from pmutrace.symbols.modules import KERNEL, Module, Modules
from pmutrace.symbols.stored import Symbols
from pmutrace.symbols.symtab import Symbol


class _Place(NamedTuple):
    module: Module | None  # None for memory with no file, and where nothing is known
    offset: int
    is_mapped: bool = True


class Resolver:
    """Either ask `frame` for each address, or `note` them all and then take `symbols`."""

    def __init__(self, spaces: Spaces, modules: Modules) -> None:
        self._spaces, self._modules = spaces, modules
        self._noted: dict[tuple[int, int], dict[int, _Place]] = {}

    def frame(self, pid: int, address: int, time: int) -> Frame:
        mapping, since, _ = self._spaces.at(pid, address, time)
        return self._frame(owner(pid, address), address, self._place(pid, address, mapping, since))

    def note(self, pid: int, address: int, time: int) -> tuple[int, int]:
        """Take hold of the address's file, and read nothing yet. Returns the times that this note covers."""
        mapping, since, until = self._spaces.at(pid, address, time)
        history = self._noted.setdefault((owner(pid, address), address), {})
        if since not in history:
            history[since] = self._place(pid, address, mapping, since)
        return since, until

    def symbols(self, clock_offset: int = 0) -> Symbols:
        """The frames of all that was noted. `clock_offset` turns the times into those of the events."""
        found: dict[tuple[int, int], list[tuple[int, Frame]]] = {}
        for (pid, address), history in self._noted.items():
            frames = found.setdefault((pid, address), [])
            for since in sorted(history):
                named = self._frame(pid, address, history[since])
                if not frames or frames[-1][1] != named:
                    frames.append((since + clock_offset if frames else 0, named))
        return Symbols(found)

    def close(self) -> None:
        self._modules.close()

    def _place(self, pid: int, address: int, mapping: Mapping | None, since: int) -> _Place:
        if mapping is None or not mapping.path or mapping.path.startswith("//anon"):
            return _Place(None, address, mapping is not None)
        offset = address if mapping.path.startswith(KERNEL) else address - mapping.start + mapping.offset
        return _Place(self._modules.of(pid, mapping, since), offset)

    def _frame(self, pid: int, address: int, place: _Place) -> Frame:
        module, offset, is_mapped = place
        in_kernel = pid == KERNEL_PID and bool(address >> 63)
        # A return address can lie just past the function that made the call.
        if module and (symbol := module.table.find(offset) or module.table.find(offset - 1)):
            if in_kernel:
                return Frame(symbol.name, frame.KERNEL, "[kernel]")
            return function(symbol, module.path, module.table.build_id)
        if in_kernel:
            is_module = module and not module.path.startswith(KERNEL)
            name = _bracketed(module.path) if module and is_module else "[kernel]"
            return Frame(name, frame.KERNEL, name)
        is_generated = is_mapped and (not module or module.path.startswith(("[", "/memfd:", "/dev/zero")))
        if is_generated and (symbol := self._modules.jit(pid).find(address)):
            return Frame(symbol.name, frame.NATIVE, "[jit]")
        return Frame(_bracketed(module.path), frame.NATIVE, module.path) if module else frame.UNKNOWN


def function(symbol: Symbol, path: str, build_id: str) -> Frame:
    name = demangle(symbol.name)
    mangled = None if name == symbol.name else symbol.name
    return Frame(name, frame.NATIVE, path, symbol.file, None, mangled, symbol.start, build_id or None)


def _bracketed(path: str) -> str:
    return path if path.startswith("[") else f"[{os.path.basename(path)}]"
