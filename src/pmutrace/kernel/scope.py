"""Generate the code that decides whose events are recorded.

An array has one byte for each of the host's tids. That byte, the *mark*, is set if the task is in scope. It
is written whenever a task is created, so a task that reuses a tid does not inherit an old mark.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from pmutrace.control.settings import Scope
from pmutrace.errors import Error
from pmutrace.kernel import cgroups, emit, frame, statedump, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.frame import ARGUMENTS, CURRENT
from pmutrace.kernel.source import Source
from pmutrace.kernel.tasks import current, subject
from pmutrace.kernel.values import Value
from pmutrace.system.cgroups import identify

DumpTask = Callable[[Program, tuple[Value, ...]], None]  # Records a state dump event with these fields.

# Offsets in the shared state, 4 bytes each.
_RECORDER = 0  # the pid of the recorder
_WAITING = 4  # the tid of the command, until it calls exec
_FINDING_PIDS = 8  # whether the iterator should look for the pids that the user gave
_STATE_SIZE = 64
PID_MAX_LIMIT = 1 << 22  # Before Linux 6.0, this is also the largest size in bytes of an array's value.
ITERATED_TASK = 8  # in struct bpf_iter__task
_MAX_PIDS = 2000
# When a process moves to a cgroup, the tracepoint names only its leader. Its other threads are found when
# they are next woken or switched out. Each tracepoint comes with the position of its task argument.
_CGROUP_HOOKS = {"cgroup_attach_task": 2, "sched_waking": 0, "sched_switch": 1}  # with the task's position


class Tracker:
    def __init__(self, owner: Objects, scope: Scope) -> None:
        if scope.cgroup and scope.pids is not None:
            raise Error("kernel events can follow processes or a cgroup, but not both")
        if len(scope.pids or ()) > _MAX_PIDS:
            raise Error(f"kernel events can follow up to {_MAX_PIDS} processes by pid; use a cgroup")
        self._scope = scope
        self._cgroup = identify(scope.cgroup) if scope.cgroup else 0
        self.is_machine = scope.pids is None and not scope.cgroup
        self._state = owner.shared(_STATE_SIZE)
        self._marks = -1 if self.is_machine else owner.shared(PID_MAX_LIMIT, 1).fd

    def set_finding_pids(self, finding: bool) -> None:
        self._state.memory[_FINDING_PIDS] = finding

    def guard(self, p: Program, source: Source, skip: Label) -> None:
        """Go to `skip` unless the event is in scope."""
        keep = Label()
        if self._scope.pids is None and not source.incidental:
            self._if_recorder(p, current, skip)
        if self.is_machine:
            return
        if self._cgroup:
            cgroups.if_inside(p, current, self._cgroup, keep)
        else:
            tasks.member(current, "pid")(p)
            self._if_marked(p, keep)
        if source.target:
            source.target(p)
            self._if_marked(p, keep)
        p.jump(skip)
        p.place(keep)

    def guard_running_task(self, p: Program, skip: Label, source: Source) -> None:
        """After `guard`, go to `skip` unless the running task itself is in scope."""
        if source.target or source.incidental:
            self.guard(p, source._replace(target=None, incidental=False), skip)

    def iterator(self, dump_task: DumpTask) -> bytes:
        """Return the program that dumps the state of each task in scope. It runs in the recorder."""
        p, done = emit.begin(), Label()
        tasks.member(current, "tgid")(p)
        p.map_value(R1, self._state.fd)
        p.store(R1, _RECORDER, R0, 4)
        p.load(R0, ARGUMENTS, ITERATED_TASK)
        p.jump_if(R0, "==", 0, done)
        p.store(FRAME, frame.SUBJECT, R0)
        if self._cgroup:
            cgroups.if_inside(p, subject, self._cgroup, inside := Label())
            p.jump(done)
            p.place(inside)
            self._mark(p, True)
        elif not self.is_machine:
            marked = Label()
            self._if_recorder(p, subject, done)
            tasks.member(subject, "pid")(p)
            self._if_marked(p, marked)
            self._mark_if_requested(p, done)
            p.place(marked)
        dump_task(p, statedump.values())
        p.place(done)
        return p.finish(0)

    def hooks(self, dump_task: DumpTask) -> Iterator[tuple[str, bytes]]:
        """Yield the programs that keep the marks up to date, each with the name of its tracepoint."""
        if self._cgroup:
            yield "task_newtask", self._on_cgroup_task(dump_task, 0, is_new=True)
            for tracepoint, position in _CGROUP_HOOKS.items():
                yield tracepoint, self._on_cgroup_task(dump_task, position)
        elif not self.is_machine:
            yield "task_newtask", self._on_new_task(dump_task)
        if self._scope.from_exec:
            yield "task_rename", self._on_exec(dump_task)

    def _mark_if_requested(self, p: Program, done: Label) -> None:
        """Mark the subject if the user gave its id, as the recorder's pid namespace numbers it."""
        wanted = Label()
        p.map_value(R1, self._state.fd)
        p.load(R0, R1, _FINDING_PIDS, 4)
        p.jump_if(R0, "==", 0, done)
        for number in (tasks.vpid, tasks.vtid):
            number(subject, current)(p)
            for pid in self._scope.pids or ():
                if 0 < pid <= PID_MAX_LIMIT:
                    p.jump_if(R0, "==", pid, wanted)
        p.jump(done)
        p.place(wanted)
        if self._scope.from_exec:
            tasks.member(subject, "pid")(p)
            p.map_value(R1, self._state.fd)
            p.store(R1, _WAITING, R0, 4)
            p.jump(done)
        self._mark(p, True)

    def _on_new_task(self, dump_task: DumpTask) -> bytes:
        p, inherits, outside, done = _begin_with_subject(0), Label(), Label(), Label()
        if not self._scope.descendants:
            tasks.member(subject, "tgid")(p)
            tasks.fetch(p, R1, CURRENT, tasks.offset("tgid"), 4, keep=(R0,))
            p.jump_if(R0, "!=", R1, outside)
        tasks.member(current, "pid")(p)
        self._if_marked(p, inherits)
        p.place(outside)
        self._mark(p, False)
        p.jump(done)
        p.place(inherits)
        self._mark(p, True)
        dump_task(p, statedump.values())
        p.place(done)
        return p.finish(0)

    def _on_cgroup_task(self, dump_task: DumpTask, position: int, is_new: bool = False) -> bytes:
        p, inside, done = _begin_with_subject(position), Label(), Label()
        cgroups.if_inside(p, subject, self._cgroup, inside)
        self._mark(p, False)
        p.jump(done)
        p.place(inside)
        tasks.member(subject, "pid")(p)
        p.jump_if(R0, "==", 0, done)  # The idle tasks are in the root cgroup.
        if not is_new:
            self._if_marked(p, done)
        self._mark(p, True)
        dump_task(p, statedump.values())
        p.place(done)
        return p.finish(0)

    def _on_exec(self, dump_task: DumpTask) -> bytes:
        """Mark the command at its exec.

        An exec renames the task once it can no longer fail, and perf begins to count at the same point.
        """
        p, done = _begin_with_subject(0), Label()
        tasks.member(subject, "pid")(p)
        p.map_value(R1, self._state.fd)
        p.load(R2, R1, _WAITING, 4)
        p.jump_if(R2, "==", 0, done)
        p.jump_if(R0, "!=", R2, done)
        p.store(R1, _WAITING, 0, 4)
        self._mark(p, True)
        dump_task(p, statedump.values(lambda p: p.load(R3, ARGUMENTS, 8)))
        p.place(done)
        return p.finish(0)

    def _if_recorder(self, p: Program, task: tasks.Task, label: Label) -> None:
        tasks.member(task, "tgid")(p)
        p.map_value(R1, self._state.fd)
        p.load(R1, R1, _RECORDER, 4)
        p.jump_if(R0, "==", R1, label)

    def _find_mark(self, p: Program) -> None:
        """Point R1 to the mark of the tid in R0."""
        p.apply(R0, "&", PID_MAX_LIMIT - 1)
        p.map_value(R1, self._marks)
        p.apply(R1, "+", R0)

    def _if_marked(self, p: Program, label: Label) -> None:
        self._find_mark(p)
        p.load(R0, R1, 0, 1)
        p.jump_if(R0, "!=", 0, label)

    def _mark(self, p: Program, marked: bool) -> None:
        tasks.member(subject, "pid")(p)
        self._find_mark(p)
        p.store(R1, 0, int(marked), 1)


def _begin_with_subject(argument: int) -> Program:
    p = emit.begin()
    p.load(R0, ARGUMENTS, 8 * argument)
    p.store(FRAME, frame.SUBJECT, R0)
    return p
