"""Build the stacks of a recorder's events, and keep the names of their frames for the trace."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable
from time import monotonic_ns

from pmutrace._native import unwind
from pmutrace.control.settings import Scope
from pmutrace.stacks import unwind_data
from pmutrace.stacks.processes import Processes
from pmutrace.stacks.side_band import SideBand
from pmutrace.symbols import elf_headers, frame, modules, stored
from pmutrace.symbols.frame import Frame
from pmutrace.symbols.mappings import EARLIEST, KERNEL_PID, LATEST, Mapping
from pmutrace.symbols.resolver import Resolver
from pmutrace.trace import callchain, clock

MACHINE = elf_headers.MACHINES[os.uname().machine]
_MARKS = {
    callchain.NATIVE_CUT: Frame(callchain.CUT_NAME),
    callchain.NATIVE_BROKEN: Frame(callchain.BROKEN_NAME),
    callchain.PYTHON_CUT: Frame(callchain.CUT_NAME, frame.PYTHON),
    callchain.PYTHON_BROKEN: Frame(callchain.BROKEN_NAME, frame.PYTHON),
}

PythonLine = tuple[str, str, int | None, int]  # qualified name, file, line, and the function's first line


class StackRecorder:
    """C code gives its captures to `builder`: see include/stack_builder.h. Only one thread may use this."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._namespace_offset = clock.namespace_offset()
        self._side_band = SideBand(scope)
        self.descriptors = self._side_band.descriptors  # Call `update` when one of these is readable.
        self.processes = Processes()
        self.processes.spaces.map(KERNEL_PID, 0, modules.running_kernel())
        # Turns a Python frame's code and instruction into its line. None marks the stack as broken.
        self.describe_python: Callable[[int, int], PythonLine | None] = lambda code, instruction: None
        # Called with a process that has forked, called exec or mapped code, or that ran before the recording.
        self.on_change: Callable[[int], None] = lambda pid: None
        self.builder = unwind.Builder(MACHINE, self._refresh, self._place, self._python_word)
        self._modules = modules.LiveModules()
        self._resolver = Resolver(self.processes.spaces, self._modules)
        self._unwind_data: dict[modules.Module, unwind_data.UnwindData] = {}
        self._python_words: dict[PythonLine, int] = {}
        self._used: dict[int, set[Mapping | None]] = {}  # by pid: the mappings that the builder has cached

    def start(self) -> None:
        self._side_band.start()
        for pid in self._scope.pids or ():
            self.processes.learn(pid)
            if not self._scope.from_exec:
                self.on_change(pid)

    def update(self) -> set[int]:
        """Call it at least every 0.1 s. Returns threads that ended a while ago, and are now forgotten."""
        self._refresh()
        gone = self.processes.forget_ended()
        for pid in gone:
            if pid in self._used:
                self._forget(pid)
            self._modules.end_process(pid)
            self._resolver.end_process(pid)
        return gone

    def begin_chunk(self) -> None:
        """Call it after a rotation. The new chunk needs no names for the processes that have ended."""
        self._resolver.drop_ended()

    def store(self, folder: str, clock_offset: int, host_ids: mmap.mmap | bytes = b"") -> list[str]:
        """Store the names found so far. Returns what went wrong.

        If the events were written with the host's pids, `host_ids` has the host's pid for each of ours.
        """
        if self.gap_counts():
            for word, mark in _MARKS.items():
                self._resolver.define(KERNEL_PID, word, mark)
        symbols = self._resolver.symbols(clock_offset)
        with memoryview(host_ids).cast("I") as ids:
            if ids:
                symbols.places = {
                    (ids[pid] if pid < len(ids) else pid, address): history
                    for (pid, address), history in symbols.places.items()
                }
                symbols.offsets = {
                    (ids[pid] if pid < len(ids) else pid, address, named): offset
                    for (pid, address, named), offset in symbols.offsets.items()
                }
        try:
            stored.store(folder, symbols)
        except OSError as error:
            return [f"the symbols could not be stored: {error.strerror}"]
        return []

    def find(
        self, pid: int, address: int, time: int, is_return: bool, lines: bool = True
    ) -> tuple[Frame, int, int]:
        """Like `Symbols.find`, for use during the recording. Times are on CLOCK_MONOTONIC."""
        if address in _MARKS or address in callchain.PYTHON_FRAMES:
            return _MARKS.get(address) or self._resolver.frame(pid, address, time), EARLIEST, LATEST
        if is_return and address:
            address -= 1
        name = self._resolver.frame if lines else self._resolver.function_at
        return name(pid, address, time), *self.processes.spaces.at(pid, address, time)[1:]

    def close(self) -> None:
        self._side_band.close()
        self._resolver.close()

    def gap_counts(self) -> tuple[tuple[str, int], ...]:
        """Entries for the trace's `env` that say how many stacks are cut or broken. Empty if none is."""
        built, cut, broken = self.builder.counts()
        if not (cut or broken):
            return ()
        counts = {"stacks": built, "cut_stacks": cut, "broken_stacks": broken}
        return tuple((key, count) for key, count in counts.items() if count)

    def notes(self) -> list[str]:
        """What the summary must say about the stacks."""
        notes = []
        built, cut, broken = self.builder.counts()
        if cut or broken:
            notes.append(
                f"of {built:,} stacks, {cut:,} ({cut / built:.1%}) are cut and {broken:,} "
                f"({broken / built:.1%}) are broken; a frame marks each gap"
            )
        if self.processes.lost_records:
            notes.append("some symbols or threads' names may be missing or out of date")
        return notes

    def _refresh(self) -> int:
        """Read the side band. Returns a time before which all changes of mappings are now known."""
        now = monotonic_ns() - self._namespace_offset
        for pid, added in self.processes.update(self._side_band.take()).items():
            if any(_covers(new, old) for old in self._used.get(pid, ()) for _, new in added):
                self._forget(pid)
            for since, mapping in added:
                if mapping and mapping.inode:  # Open the file now, as it may be gone when it is needed.
                    self._modules.of(pid, mapping, since)
            self.on_change(pid)
        return now

    def _forget(self, pid: int) -> None:
        del self._used[pid]
        self.builder.forget(pid)

    def _place(
        self, pid: int, address: int, time: int, is_return: bool, unwinds: bool
    ) -> tuple[int, int, bool, unwind_data.CodePlace]:
        """The builder calls this for each address that it has not seen: see _native/unwind.pyi."""
        self.processes.learn(pid)
        mapping, since, until = self.processes.spaces.at(pid, address, time)
        self._used.setdefault(pid, set()).add(mapping)
        if mapping or not (unwinds and is_return):  # The builder drops a caller that lies in no code.
            self._resolver.note(pid, address, time, is_return)
        if not (unwinds and mapping and (mapping.inode or mapping.path == modules.VDSO)):
            return since, until, bool(mapping), unwind_data.NOWHERE
        module = self._modules.of(pid, mapping, since)
        if module not in self._unwind_data:
            self._unwind_data[module] = (
                unwind_data.read(module.file) if module.file else unwind_data.UnwindData()
            )
        return since, until, True, self._unwind_data[module].locate(address - mapping.start + mapping.offset)

    def _python_word(self, code: int, instruction: int) -> int:
        """The number that stands for a Python frame in a `callchain`. Each line has its own."""
        if (described := self.describe_python(code, instruction)) is None:
            return callchain.PYTHON_BROKEN
        if described not in self._python_words:
            name, file, line, first_line = described
            word = self._python_words[described] = callchain.PYTHON_FRAMES[len(self._python_words)]
            found = Frame(name, frame.PYTHON, None, file, line, first_line=first_line)
            self._resolver.define(KERNEL_PID, word, found)
        return self._python_words[described]


def _covers(new: Mapping | None, old: Mapping | None) -> bool:
    """Whether a change affects addresses that were looked up before.

    `new` is None for an exec or a fork. `old` is None for addresses that lay in no mapping.
    """
    return new is None or old is None or (new.start < old.end and old.start < new.end)
