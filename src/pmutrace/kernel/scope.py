"""Generate the code that decides whose events are recorded.

A bitmap holds the tids in scope, as the host numbers them. A task's bit is settled when the task is created,
so a tid that is used again inherits nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pmutrace.control.settings import Scope
from pmutrace.kernel import emit, frame, statedump, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.frame import ARGUMENTS, CURRENT
from pmutrace.kernel.source import Source
from pmutrace.kernel.tasks import current, subject
from pmutrace.kernel.values import Value

Introduce = Callable[[Program, tuple[Value, ...]], None]  # Records a state dump event with these fields.

# Offsets in the shared state, 4 bytes each but for the bitmap.
_RECORDER = 0  # our own process
_WAITING = 4  # the command, until its exec
_SEEDING = 8  # whether the iterator is to look for the pids that were given
_FOUND = 16  # 8 bytes: how many threads it found
_BITMAP = 64
_PID_MAX_LIMIT = 1 << 22
_ITERATED_TASK = 8  # in struct bpf_iter__task


class Tracker:
    def __init__(self, owner: Objects, scope: Scope) -> None:
        self._scope = scope
        self.is_machine = scope.pids is None
        self._state = owner.shared(_BITMAP + (0 if self.is_machine else _PID_MAX_LIMIT // 8))

    def set_seeding(self, seeding: bool) -> None:
        self._state.memory[_SEEDING] = seeding

    def guard(self, p: Program, source: Source, skip: Label) -> None:
        """Go to `skip` unless the event is in scope."""
        keep = Label()
        if self.is_machine:
            if not source.incidental:
                self._if_recorder(p, current, skip)
            return
        p.load(R0, CURRENT, tasks.offset("pid"), 4)
        self._if_marked(p, keep)
        if source.target:
            p.load(R0, ARGUMENTS, source.target, 4)
            self._if_marked(p, keep)
        p.jump(skip)
        p.place(keep)

    def iterator(self, introduce: Introduce) -> bytes:
        """The program that visits each task that the recorder can see. It runs in the recorder."""
        p, done = emit.begin(), Label()
        p.load(R0, CURRENT, tasks.offset("tgid"), 4)
        p.map_value(R1, self._state.fd)
        p.store(R1, _RECORDER, R0, 4)
        p.load(R0, ARGUMENTS, _ITERATED_TASK)
        p.jump_if(R0, "==", 0, done)
        p.store(FRAME, frame.SUBJECT, R0)
        if not self.is_machine:
            marked = Label()
            self._if_recorder(p, subject, done)
            tasks.member(subject, "pid")(p)
            self._if_marked(p, marked)
            self._seed(p, done)
            p.place(marked)
        introduce(p, statedump.values())
        p.place(done)
        return p.finish(0)

    def hooks(self, introduce: Introduce) -> Iterator[tuple[str, bytes]]:
        """The programs that keep the bitmap true, by the tracepoint that each needs."""
        if not self.is_machine:
            yield "task_newtask", self._on_new_task(introduce)
        if self._scope.from_exec:
            yield "task_rename", self._on_exec(introduce)

    def _seed(self, p: Program, done: Label) -> None:
        """Mark the subject if it was asked for, by the number that it has in the recorder's namespace."""
        wanted = Label()
        p.map_value(R1, self._state.fd)
        p.load(R0, R1, _SEEDING, 4)
        p.jump_if(R0, "==", 0, done)
        for number in (tasks.vpid, tasks.vtid):
            number(subject, current)(p)
            for pid in self._scope.pids or ():
                p.jump_if(R0, "==", pid, wanted)
        p.jump(done)
        p.place(wanted)
        if self._scope.from_exec:
            tasks.member(subject, "pid")(p)
            p.map_value(R1, self._state.fd)
            p.store(R1, _WAITING, R0, 4)
            p.jump(done)
        self._mark(p, True)

    def _on_new_task(self, introduce: Introduce) -> bytes:
        p, inherits, outside, done = _begin_with_subject(0), Label(), Label(), Label()
        if not self._scope.descendants:
            tasks.member(subject, "tgid")(p)
            p.load(R1, CURRENT, tasks.offset("tgid"), 4)
            p.jump_if(R0, "!=", R1, outside)
        p.load(R0, CURRENT, tasks.offset("pid"), 4)
        self._if_marked(p, inherits)
        p.place(outside)
        self._mark(p, False)
        p.jump(done)
        p.place(inherits)
        self._mark(p, True)
        introduce(p, statedump.values())
        p.place(done)
        return p.finish(0)

    def _on_exec(self, introduce: Introduce) -> bytes:
        """An exec renames the task at its point of no return, which is also where perf begins."""
        p, done = _begin_with_subject(0), Label()
        tasks.member(subject, "pid")(p)
        p.map_value(R1, self._state.fd)
        p.load(R2, R1, _WAITING, 4)
        p.jump_if(R2, "==", 0, done)
        p.jump_if(R0, "!=", R2, done)
        p.store(R1, _WAITING, 0, 4)
        self._mark(p, True)
        introduce(p, statedump.values(lambda p: p.load(R3, ARGUMENTS, 8)))
        p.place(done)
        return p.finish(0)

    def _if_recorder(self, p: Program, task: tasks.Task, label: Label) -> None:
        tasks.member(task, "tgid")(p)
        p.map_value(R1, self._state.fd)
        p.load(R1, R1, _RECORDER, 4)
        p.jump_if(R0, "==", R1, label)

    def _find_bit(self, p: Program) -> None:
        """For the tid in R0, leave its word's address in R1, its mask in R2, and its masked bit in R0."""
        p.move(R3, R0)
        p.apply(R3, "&", 63)
        p.move(R2, 1)
        p.apply(R2, "<<", R3)
        p.apply(R0, "&", _PID_MAX_LIMIT - 64)
        p.apply(R0, ">>", 3)
        p.map_value(R1, self._state.fd, _BITMAP)
        p.apply(R1, "+", R0)
        p.load(R0, R1, 0)
        p.apply(R0, "&", R2)

    def _if_marked(self, p: Program, label: Label) -> None:
        self._find_bit(p)
        p.jump_if(R0, "!=", 0, label)

    def _mark(self, p: Program, marked: bool) -> None:
        """Set or clear the subject's bit. Addition is the one atomic operation that Linux 5.11 has."""
        settled = Label()
        tasks.member(subject, "pid")(p)
        self._find_bit(p)
        p.jump_if(R0, "!=" if marked else "==", 0, settled)
        if not marked:
            p.apply(R2, "*", -1)
        p.atomic_add(R1, 0, R2)
        p.place(settled)


def _begin_with_subject(argument: int) -> Program:
    p = emit.begin()
    p.load(R0, ARGUMENTS, 8 * argument)
    p.store(FRAME, frame.SUBJECT, R0)
    return p
