"""What a recorder needs to capture stacks with BPF."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pmutrace.control.settings import Scope
from pmutrace.errors import Error
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.capture import codes, discovery, frames, native, records, stage, threads
from pmutrace.kernel.capture.definitions import Definitions
from pmutrace.kernel.capture.interpreters import Interpreters
from pmutrace.kernel.capture.stage import Family, Stage
from pmutrace.stacks.recorder import StackRecorder
from pmutrace.system import sysfs


class Capturer:
    """The C code in include/captures.h calls `define` and `examine_process`. Methods raise OSError."""

    def __init__(
        self, owner: objects.Objects, stacks: StackRecorder, scope: Scope, max_copy_size: int
    ) -> None:
        """`max_copy_size` limits the copy of a C stack, in bytes."""
        self._max_copy_size = max_copy_size
        self.interpreters = Interpreters(owner)
        sent = owner.shared(codes.TABLE_SIZE)
        rows = owner.shared(stage.ROW_SIZE, 1, stage.ROWS_PER_CPU * (max(sysfs.online_cpus()) + 1))
        hints = owner.shared(threads.TABLE_SIZE, 1)
        self._tables = stage.Tables(rows.fd, self.interpreters.fd, hints.fd, sent.fd)
        definitions = Definitions(sent.memory)
        self.define = definitions.define
        stacks.describe_python = definitions.describe
        self._examined: dict[int, bool] = {}
        self._without_python = 0
        for pid in () if scope.from_exec else scope.pids or ():
            self.interpreters.examine(pid)

    def load(self, family: Family, load: Callable[[bytes], int], skipped_frames: int = 0) -> int:
        """Load a family's stages, and return the descriptor of the first."""
        bodies: dict[int, Callable[[Stage], None]] = {
            stage.BEGIN: native.begin,
            stage.FIND_FILES: discovery.find_files,
            stage.FIND_PYTHON: discovery.find_python,
            stage.FIND_THREAD: threads.find_thread,
            stage.WALK_FRAMES: frames.walk_frames,
            stage.SEND: partial(
                native.send, skipped_frames=skipped_frames, max_copy_size=self._max_copy_size
            ),
        }
        programs = {}
        for index, body in bodies.items():
            body(p := Stage(self._tables, family, is_first=index == stage.BEGIN))
            try:
                programs[index] = load(p.code())
            except (Error, OSError):
                if index in (stage.BEGIN, stage.SEND):
                    raise
                self.interpreters.problems.add("this kernel does not accept the program that reads them")
                (p := Stage(self._tables, family)).end_python(records.WHOLE)
                programs[index] = load(p.code())
            objects.put(family.programs, index, programs[index])
        return programs[stage.BEGIN]

    def examine_process(self, pid: int, is_loading: bool) -> bool:
        """Examine a process for which a capture could not tell whether it runs Python.

        Returns whether that capture is missing Python frames.
        """
        if pid not in self._examined:
            self._examined[pid] = self.interpreters.examine(pid)
        is_missing = self._examined[pid] and not is_loading
        self._without_python += is_missing
        return is_missing

    def update(self) -> None:
        """Forget which processes were examined. Call this once for each round of draining."""
        self._examined.clear()

    def notes(self) -> list[str]:
        notes = [f"Python frames are missing: {cause}" for cause in sorted(self.interpreters.problems)]
        if count := self._without_python:
            notes.append(f"{count:,} stacks lack their Python frames, as the interpreter was found later")
        return notes
