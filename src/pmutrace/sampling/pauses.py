"""Get Python frames without BPF, by pausing a thread at each sample of a timer.

To *follow* a thread is to attach to it with ptrace, and to give it a timer of its own that stops it with a
signal. This module chooses the threads to follow. native/samples/pausing.c pauses them.
"""

from __future__ import annotations

import errno
import fcntl
import os
import signal
import struct
import time
from array import array
from collections import Counter

from pmutrace._native import samples
from pmutrace.control.settings import Scope
from pmutrace.errors import Error
from pmutrace.sampling.plan import Plan
from pmutrace.sampling.rings import Rings
from pmutrace.stacks.recorder import PythonLine, StackRecorder
from pmutrace.symbols import cpython
from pmutrace.trace import clock

_SET_OWNER, _OWNER_IS_THREAD = 15, 0  # F_SETOWN_EX, F_OWNER_TID
_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC
_FLAGS_COLUMN = 6  # in /proc/PID/stat, counted from the state
# Under ptrace, a set-user-id program gets no privilege. So a forked child, which may soon call exec, is not
# followed for its first samples, and a followed thread is released when it reaches one of these functions.
_SAMPLES_AFTER_FORK = 10
_EXECS = (b"execve", b"fexecve")
# How long we keep a thread's events after it has ended, so that its last samples can be read. It is also how
# long we wait before we try again to follow a thread that we could not follow.
_KEPT_SECONDS = 1.0
_MAX_THREADS = 1024
_MAX_CODES = 1 << 14
_REFUSED = "ptrace is denied, or a debugger has the thread"

_Code = tuple[str, str, int, bytes]  # name, file, first line and table of lines


class Pauses:
    """Gives Python frames to the samples of `timer`."""

    def __init__(self, scope: Scope, timer: Plan, rings: Rings, stacks: StackRecorder) -> None:
        self._pauser = samples.Pauser(clock.namespace_offset())
        self._roots, self._timer, self._rings = scope.pids or (), timer, rings
        self._is_released = False
        self._runtimes: dict[int, cpython.Runtime | None] = {}  # by pid
        self._execs: dict[int, list[int]] = {}  # where _EXECS are, by pid
        self._wanted: dict[int, int] = {}  # the threads to follow next: the pid, by tid
        self._unpaused: Counter[int] = Counter()  # how many samples came with no pause, by tid
        self._followed: set[int] = set()
        self._ended: dict[int, float] = {}  # when we stopped following a thread or failed to, by tid
        self._codes: dict[int, _Code] = {}
        self._older_codes: dict[int, _Code] = {}
        self._causes: dict[str, None] = {}  # why Python frames are missing, as an ordered set
        self.has_paused = False
        self._missed = 0  # samples of Python processes that came with no pause
        timer.pauser, timer.on_missed_pause = self._pauser, self._on_missed_pause
        stacks.on_change = self._on_change
        stacks.describe_python = self._describe

    def update(self, gone: set[int]) -> None:
        """Follow new threads and release those that have ended. Call it after the rings were read."""
        for tid in gone:
            self._runtimes.pop(tid, None)
            self._execs.pop(tid, None)
            self._unpaused.pop(tid, None)
        if self._is_released:
            return
        now = time.monotonic()
        for tid in [tid for tid, since in self._ended.items() if since + _KEPT_SECONDS < now]:
            self._forget(tid)
        for tid, pid in list(self._wanted.items()):
            del self._wanted[tid]
            if tid in self._followed or not (runtime := self._runtime(pid)) or self._may_exec(pid, tid):
                continue
            if tid in self._ended and self._rings.follows(tid):
                # It was released before the rings were read, so none of its samples is left.
                self._forget(tid)
            if tid not in self._ended:
                self._follow(pid, tid, runtime)
        for tid in list(filter(self._pauser.has_ended, self._followed)):
            self._pauser.release(tid)
            self._followed.remove(tid)
            self._ended[tid] = now

    def release(self) -> None:
        """Detach from all threads, and follow no more. Their last samples can still be read."""
        self._is_released = True
        for tid in self._followed:
            self._pauser.release(tid)

    def notes(self, lost: int) -> list[str]:
        """What the summary must say. `lost` is the number of samples that the kernel dropped."""
        notes = []
        if self.has_paused:
            notes.append("without BPF, each sample paused its Python thread, with a context switch")
        if self._missed:
            notes.append(
                f"{self._missed:,} samples lack their Python frames: the thread was new, was in the kernel, "
                "or could not be paused"
            )
        if self._pauser.has_denied_privilege():
            notes.append(
                "a set-user-id program got no privilege, as a paused thread started it; "
                "'--call-graph fp' pauses nothing"
            )
        if lost and self.has_paused:
            notes.append(
                "the count of lost samples is an upper bound: it includes some that are only duplicates"
            )
        return notes + [f"Python frames are missing: {cause}" for cause in self._causes]

    def _on_missed_pause(self, pid: int, tid: int) -> bool:
        """Called for a sample that came with no pause. Returns whether its stack must be marked as broken."""
        if not self._runtime(pid):
            return False
        self._missed += 1
        self._unpaused[tid] += 1
        self._wanted[tid] = pid
        return True

    def _follow(self, pid: int, tid: int, runtime: cpython.Runtime) -> None:
        try:
            if len(self._followed) >= _MAX_THREADS:
                raise Error(f"more than {_MAX_THREADS:,} threads run Python")
            if _blocks_signal(tid):
                raise Error("a thread blocks SIGURG, which is what pauses it")
            if not self._execs.get(pid):
                self._execs[pid] = cpython.exported(pid, _EXECS)
            if not self._execs[pid] and self._unpaused[tid] < _SAMPLES_AFTER_FORK:
                return  # libc may not be loaded yet. The thread's next sample asks again.
            events = self._rings.follow(self._timer, tid)
            breakpoints = self._rings.add_breakpoints(tid, self._execs[pid])
            for fd in events + breakpoints:
                fcntl.fcntl(fd, _SET_OWNER, struct.pack("ii", _OWNER_IS_THREAD, tid))
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
            self._pauser.follow(pid, tid, *runtime, array("i", events + breakpoints), len(breakpoints))
        except (OSError, Error) as error:
            self._rings.forget(tid)
            self._ended[tid] = time.monotonic()
            if _flags(tid) is not None:
                is_denied = isinstance(error, OSError) and error.errno == errno.EPERM
                self._causes[_REFUSED if is_denied else str(error)] = None
            return
        self.has_paused = True
        self._followed.add(tid)
        del self._runtimes[pid]
        if self._runtime(pid) != runtime:  # It called exec just before we attached.
            self._pauser.release(tid)

    def _forget(self, tid: int) -> None:
        del self._ended[tid]
        self._pauser.forget(tid)
        self._rings.forget(tid)

    def _may_exec(self, pid: int, tid: int) -> bool:
        return bool((_flags(pid) or 0) & _FORKED_WITHOUT_EXEC) and self._unpaused[tid] < _SAMPLES_AFTER_FORK

    def _on_change(self, pid: int) -> None:
        self._runtimes.pop(pid, None)
        self._execs.pop(pid, None)
        if pid in self._roots:
            self._wanted[pid] = pid

    def _runtime(self, pid: int) -> cpython.Runtime | None:
        if pid not in self._runtimes:
            self._runtimes[pid] = None
            try:
                self._runtimes[pid] = cpython.find(pid)
            except cpython.Unsupported as error:
                self._causes[str(error)] = None
            except PermissionError:
                if pid in self._roots and _flags(pid) is not None:
                    self._causes["the memory of a process cannot be read, as ptrace is denied"] = None
            except OSError:  # It has ended.
                pass
        return self._runtimes[pid]

    def _describe(self, code: int, instruction: int) -> PythonLine | None:
        if code not in self._codes:
            # To bound the memory, we start a new table. The pauser then reports each code object again.
            if is_full := len(self._codes) >= _MAX_CODES:
                self._older_codes, self._codes = self._codes, {}
            for each, name, file, first_line, table in self._pauser.take_codes(is_full):
                self._codes[each] = cpython.text_of(*name), cpython.text_of(*file), first_line, table
        if not (found := self._codes.get(code) or self._older_codes.get(code)):
            return None
        function, path, first_line, table = found
        return function, path, cpython.line_of(table, first_line, instruction), first_line


def _blocks_signal(tid: int) -> bool:
    with open(f"/proc/{tid}/status", "rb") as file:
        blocked = file.read().partition(b"\nSigBlk:")[2].partition(b"\n")[0]
    return bool(int(blocked or b"0", 16) & 1 << (signal.SIGURG - 1))


def _flags(tid: int) -> int | None:
    """The kernel's PF_* flags of a thread, or None if it has ended."""
    try:
        with open(f"/proc/{tid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
    except OSError:
        return None
    return int(fields[_FLAGS_COLUMN]) if fields and fields[0] not in b"ZX" else None
