"""Python frames without BPF: follow the threads that run Python, and pause each at its timer's samples."""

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
_FLAGS = 6  # in /proc/PID/stat, counted from the state
# A child that is about to call exec is left alone: under ptrace, a set-user-id program gets no privilege.
_SAMPLES_AFTER_FORK = 10
_EXECS = (b"execve", b"fexecve")  # A followed thread is let go at these, for the same reason.
_KEPT_SECONDS = 1.0  # for a thread's last samples to be read, and before a refused thread is tried again
_MAX_THREADS = 1024
_MAX_CODES = 1 << 14
_REFUSED = "ptrace is denied, or a debugger has the thread"

_Code = tuple[str, str, int, bytes]  # name, file, first line and table of lines


class Pauses:
    """The samples of `timer` get Python frames. With none, this only counts those that lack them."""

    def __init__(self, scope: Scope, timer: Plan | None, rings: Rings, stacks: StackRecorder) -> None:
        self.pauser = samples.Pauser(clock.namespace_offset()) if timer else None
        self._roots, self._timer, self._rings = scope.pids or (), timer, rings
        self._names = stacks.processes.names
        self._runtimes: dict[int, cpython.Runtime | None] = {}
        self._execs: dict[int, list[int]] = {}  # where _EXECS are, by pid
        self._wanted: dict[int, int] = {}  # the pid, by tid
        self._unpaused: Counter[int] = Counter()  # the timer's samples, by tid
        self._followed: set[int] = set()
        self._ended: dict[int, float] = {}
        self._codes: dict[int, _Code] = {}
        self._older_codes: dict[int, _Code] = {}
        self._causes: dict[str, None] = {}
        self.has_paused = False
        self.missed = self.not_timed = 0  # samples of Python processes with no Python frames
        stacks.on_change = self._on_change
        stacks.describe_python = self._describe

    def on_timer(self, pid: int, tid: int) -> bool:
        """A sample of the timer has come with no pause. Returns whether its stack must be marked."""
        if not self._runtime(pid):
            return False
        self.missed += 1
        self._unpaused[tid] += 1
        self._wanted[tid] = pid
        return True

    def on_other(self, pid: int, tid: int) -> bool:
        """Another event's sample has come. Its native stack is whole, and the summary tells of the rest."""
        # The memory of a process that has ended cannot tell what it ran.
        self.not_timed += bool(self._runtime(pid)) or self._names[pid][-1][1].startswith(b"python")
        return False

    def update(self, gone: set[int]) -> None:
        """Call it after the rings were read."""
        for tid in gone:
            self._runtimes.pop(tid, None)
            self._execs.pop(tid, None)
            self._unpaused.pop(tid, None)
        if not (self.pauser and self._timer):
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
                self._follow(self.pauser, self._timer, pid, tid, runtime)
        for tid in list(filter(self.pauser.has_ended, self._followed)):
            self.pauser.release(tid)
            self._followed.remove(tid)
            self._ended[tid] = now

    def release(self) -> None:
        """Let all threads go. Their last samples can still be read."""
        self._timer = None
        if self.pauser:
            for tid in self._followed:
                self.pauser.release(tid)

    def causes(self) -> list[str]:
        """Why some processes or threads have no Python frames."""
        return list(self._causes)

    def _follow(
        self, pauser: samples.Pauser, timer: Plan, pid: int, tid: int, runtime: cpython.Runtime
    ) -> None:
        try:
            if len(self._followed) >= _MAX_THREADS:
                raise Error(f"more than {_MAX_THREADS:,} threads run Python")
            if _blocks_signal(tid):
                raise Error("a thread blocks SIGURG, which is what pauses it")
            if not self._execs.get(pid):
                self._execs[pid] = cpython.exported(pid, _EXECS)
            if not self._execs[pid] and self._unpaused[tid] < _SAMPLES_AFTER_FORK:
                return  # libc may not be loaded yet. The thread's next sample asks again.
            events = self._rings.follow(timer, tid)
            guards = self._rings.guard(tid, self._execs[pid])
            for fd in events + guards:
                fcntl.fcntl(fd, _SET_OWNER, struct.pack("ii", _OWNER_IS_THREAD, tid))
                fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
                fcntl.fcntl(fd, fcntl.F_SETFL, os.O_ASYNC)
            pauser.follow(pid, tid, *runtime, array("i", events + guards), len(guards))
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
        if self._runtime(pid) != runtime:  # It called exec just before we had it.
            pauser.release(tid)

    def _forget(self, tid: int) -> None:
        del self._ended[tid]
        if self.pauser:
            self.pauser.forget(tid)
        self._rings.forget(tid)

    def _may_exec(self, pid: int, tid: int) -> bool:
        return bool((_flags(pid) or 0) & _FORKED_WITHOUT_EXEC) and self._unpaused[tid] < _SAMPLES_AFTER_FORK

    def _on_change(self, pid: int) -> None:
        self._runtimes.pop(pid, None)
        self._execs.pop(pid, None)
        if self._timer and pid in self._roots:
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
        if self.pauser and code not in self._codes:
            # Once the pauser has forgotten a code, it defines it again when it next sees it.
            if is_full := len(self._codes) >= _MAX_CODES:
                self._older_codes, self._codes = self._codes, {}
            for each, name, file, first_line, table in self.pauser.take_codes(is_full):
                self._codes[each] = cpython.text_of(*name), cpython.text_of(*file), first_line, table
        if not (found := self._codes.get(code) or self._older_codes.get(code)):
            return None
        return *found[:2], cpython.line_of(found[3], found[2], instruction), found[2]


def _blocks_signal(tid: int) -> bool:
    with open(f"/proc/{tid}/status", "rb") as file:
        blocked = file.read().partition(b"\nSigBlk:")[2].partition(b"\n")[0]
    return bool(int(blocked or b"0", 16) >> signal.SIGURG - 1 & 1)


def _flags(tid: int) -> int | None:
    """None for a thread that has ended."""
    try:
        with open(f"/proc/{tid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
    except OSError:
        return None
    return int(fields[_FLAGS]) if fields and fields[0] not in b"ZX" else None
