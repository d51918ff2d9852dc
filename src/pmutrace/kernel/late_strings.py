"""Generate the code that records a system call's strings at its exit, if the entry could not read them.

A BPF program cannot take a page fault, so it cannot read a string whose page is not in memory. The call
itself then brings the page in. So the entry saves the arguments in a *note* for its thread, and the exit
reads the strings again.
"""

from __future__ import annotations

import errno
from collections.abc import Callable, Iterator

from pmutrace.kernel import emit, frame, registers, syscall_table, syscalls, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program, Register
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.selection import Choice
from pmutrace.kernel.values import Emit, Scalar, String, Value

Enter = Callable[[Program, Label], syscall_table.Record]  # Prepares to record, or jumps to the label.

# A note fills a cache line. Threads whose ids differ by a multiple of _NOTES share a note, and the later one
# overwrites it.
_NOTES, _NOTE_SIZE = 4096, 64
_TID, _VARIANT, _ID, _REGISTERS = 0, 4, 6, 8
# After an exec the caller's memory is gone, so the path comes from the kernel's copy.
_EXEC = "sched_process_exec"
_EXEC_CALLS = {syscalls.event_name(syscalls.ENTER, name) for name in ("execve", "execveat")}
_OLD_TID, _BINPRM = 8, 16  # offsets in the arguments of _EXEC
_RESULT = 8  # an offset in the arguments of syscalls.EXIT


class LateStrings:
    def __init__(self, owner: Objects, table: syscall_table.SyscallTable) -> None:
        self._notes = owner.shared(_NOTES * _NOTE_SIZE, _NOTE_SIZE)
        self._variants = {
            number: list(members.values())
            for number, members in enumerate(table.variants, 1)
            if any(syscalls.strings(choice.source) for choice in members.values())
        }

    def leave_note(self, p: Program, done: Label) -> None:
        """Save the arguments if a string could not be read.

        This comes last in the program for entries, where the subject is the call's row in the table.
        """
        p.load(R0, FRAME, frame.FAULTED, 2)
        p.jump_if(R0, "==", 0, done)
        tasks.member(tasks.current, "pid")(p)
        self._find_note(p)
        p.store(R1, _TID, R0, 4)
        p.load(R2, FRAME, frame.SUBJECT)
        for in_row, in_note in ((syscall_table.VARIANT, _VARIANT), (syscall_table.LATE_ID, _ID)):
            p.load(R0, R2, in_row, 2)
            p.store(R1, in_note, R0, 2)
        for position, name in enumerate(registers.native().syscall):
            syscalls.saved_register(p, R0, name)
            p.store(R1, _REGISTERS + 8 * position, R0)

    def programs(self, enter: Enter) -> Iterator[tuple[str, bytes]]:
        """Yield each program with the name of its tracepoint."""
        p, done = emit.begin(), Label()
        tasks.member(tasks.current, "pid")(p)
        self._take_note(p, done)
        p.load(R0, ARGUMENTS, _RESULT)
        p.jump_if(R0, "==", -errno.EFAULT, done)
        yield syscalls.EXIT, _dispatch(p, enter(p, done), self._variants, _noted, done)
        execs = {
            number: choices
            for number, choices in self._variants.items()
            if any(choice.source.name in _EXEC_CALLS for choice in choices)
        }
        if execs:
            p, done = emit.begin(), Label()
            p.load(R0, ARGUMENTS, _OLD_TID)
            p.extend(R0, 4, signed=False)
            self._take_note(p, done)
            yield _EXEC, _dispatch(p, enter(p, done), execs, _noted_at_exec, done)

    def _find_note(self, p: Program) -> None:
        """Point R1 to the note of the tid in R0."""
        p.move(R2, R0)
        p.apply(R2, "&", _NOTES - 1)
        p.apply(R2, "*", _NOTE_SIZE)
        p.map_value(R1, self._notes.fd)
        p.apply(R1, "+", R2)

    def _take_note(self, p: Program, none: Label) -> None:
        self._find_note(p)
        p.load(R2, R1, _TID, 4)
        p.jump_if(R2, "!=", R0, none)
        p.store(R1, _TID, 0, 4)
        p.store(FRAME, frame.SUBJECT, R1)


def _dispatch(
    p: Program,
    record: syscall_table.Record,
    variants: dict[int, list[Choice]],
    reread: Callable[[int, Value], Value],
    done: Label,
) -> bytes:
    for number, (choice, *_) in variants.items():
        source = choice.source._replace(
            values=tuple(reread(*each) for each in enumerate(choice.source.values))
        )
        _from_note(R0, _VARIANT, 2)(p)
        p.jump_if(R0, "!=", number, other := Label())
        record(p, choice._replace(source=source), _from_note(R0, _ID, 2), syscalls.strings(source), done)
        p.jump(done)
        p.place(other)
    p.place(done)
    return p.finish(0)


def _from_note(target: Register, offset: int, size: int = 8) -> Emit:
    def load(p: Program) -> None:
        p.load(target, FRAME, frame.SUBJECT)
        p.load(target, target, offset, size)

    return load


def _noted(position: int, value: Value) -> Value:
    if isinstance(value, String):
        return value._replace(locate=_from_note(R3, _REGISTERS + 8 * position), flags_fault=False)
    assert isinstance(value, Scalar)
    return value._replace(load=_from_note(R0, _REGISTERS + 8 * position))


def _noted_at_exec(position: int, value: Value) -> Value:
    def locate(p: Program) -> None:
        p.load(R3, ARGUMENTS, _BINPRM)
        p.load(R3, R3, tasks.offset("filename", "linux_binprm"))

    return String(value.name, locate, value.limit) if isinstance(value, String) else _noted(position, value)
