"""Read facts about a task from the kernel's own structures."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.kernel import features
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, Label, Program, Register
from pmutrace.kernel.frame import CURRENT, FETCHED, SCRATCH, SUBJECT
from pmutrace.kernel.values import Block, Emit, Scalar
from pmutrace.system import btf
from pmutrace.trace import model

Task = Callable[[Program], Register]  # Returns a register that points to the task. Its code may use R0.

MAX_RT_PRIO, DEFAULT_PRIO = 100, 120
GONE = -1  # The id, in a pid namespace, of an exiting task that has released its pid.
_MAX_LEVEL = 63  # Pid namespaces nest 32 deep.


def current(p: Program) -> Register:
    return CURRENT


def subject(p: Program) -> Register:
    p.load(R0, FRAME, SUBJECT)
    return R0


def offset(path: str, structure: str = "task_struct") -> int:
    return btf.kernel().member(structure, path).offset


Kept = tuple[Register, ...]  # Up to two of R0 to R5, whose values are still needed afterwards.


def fetch(p: Program, target: Register, base: Register, at: int, size: int = 8, keep: Kept = ()) -> None:
    """Load from a structure that was reached from a task. It may clobber R0 to R5, except `keep`."""
    if features.has_typed_task():
        p.load(target, base, at, size)
        return
    for index, register in enumerate(keep):
        p.store(FRAME, SCRATCH + 8 * index, register)
    p.address(R3, base, at)
    p.address(R1, FRAME, FETCHED)
    p.move(R2, size)
    p.call("probe_read_kernel")
    p.load(target, FRAME, FETCHED, size)
    for index, register in enumerate(keep):
        p.load(register, FRAME, SCRATCH + 8 * index)


def reach(p: Program, task: Task, path: str, missing: Label, keep: Kept = ()) -> tuple[Register, btf.Member]:
    """Follow the pointers that lead to a member, and go to `missing` if one is null.

    Returns the register that points to the member's structure, and the member.
    """
    member, base = btf.kernel().member("task_struct", path), task(p)
    for hop in member.hops:
        fetch(p, R0, base, hop, keep=keep)
        p.jump_if(R0, "==", 0, missing)
        base = R0
    return base, member


def follow(p: Program, task: Task, path: str, missing: Label, keep: Kept = ()) -> None:
    """Load a pointer member into R0. Go to `missing` if it is null, or if one on the way to it is."""
    base, member = reach(p, task, path, missing, keep)
    fetch(p, R0, base, member.offset, keep=keep)
    p.jump_if(R0, "==", 0, missing)


def otherwise(p: Program, label: Label, value: int, done: Label) -> None:
    """End a branch by jumping to `done`, and add another branch at `label` that puts `value` in R0."""
    p.jump(done)
    p.place(label)
    p.move(R0, value)


def member(task: Task, path: str, less: int = 0) -> Emit:
    """Code that loads an integer member, minus `less`, into R0. A null pointer on the way gives 0."""

    def load(p: Program) -> None:
        missing, done = Label(), Label()
        base, found = reach(p, task, path, missing)
        fetch(p, R0, base, found.offset, found.size)
        if less:
            p.apply(R0, "-", less)
        if missing.used:
            otherwise(p, missing, 0, done)
            p.place(done)

    return load


def identifier(name: str, task: Task, path: str) -> Scalar:
    return Scalar(name, model.S32, member(task, path))


def comm(name: str, task: Task) -> Block:
    return Block(name, model.Text(16), task, offset("comm"), features.has_typed_task)


def read_memory(p: Program, size: int, space: str = "kernel") -> None:
    """Load R0 from the address in R3 with a helper, for an address that the verifier cannot check."""
    p.address(R1, FRAME, SCRATCH)
    p.move(R2, size)
    p.call(f"probe_read_{space}")
    p.load(R0, FRAME, SCRATCH, size)


def upid(p: Program, part: str) -> None:
    """Load a part of ``R0->numbers[R4]`` into R0."""
    found = btf.kernel().member("upid", part)
    p.apply(R4, "&", _MAX_LEVEL)
    p.apply(R4, "*", btf.kernel().size("upid"))
    p.address(R3, R0, offset("numbers", "pid") + found.offset)
    p.apply(R3, "+", R4)
    read_memory(p, found.size)


def virtual_id(task: Task, host_path: str, pid_path: str, viewer: Task | None = None) -> Emit:
    """Code that loads a pid as `viewer`'s namespace numbers it. The default is the task's own namespace."""

    def load(p: Program) -> None:
        nested, outside, gone, done = Label(), Label(), Label(), Label()
        # A thread that is switched out for the last time has no pid left, but its leader may have.
        follow(p, viewer or task, "group_leader.thread_pid", gone)
        fetch(p, R4, R0, offset("level", "pid"), 4)
        p.jump_if(R4, "!=", 0, nested)
        member(task, host_path)(p)
        p.jump(done)
        p.place(nested)
        follow(p, task, pid_path, gone, keep=(R4,))
        fetch(p, R1, R0, offset("level", "pid"), 4, keep=(R0, R4))
        p.jump_if(R1, "<", R4, outside)
        upid(p, "nr")
        otherwise(p, outside, 0, done)
        otherwise(p, gone, GONE, done)
        p.place(done)

    return load


def vtid(task: Task, viewer: Task | None = None) -> Emit:
    return virtual_id(task, "pid", "thread_pid", viewer)


def vpid(task: Task, viewer: Task | None = None) -> Emit:
    return virtual_id(task, "tgid", "group_leader.thread_pid", viewer)


def vppid(task: Task) -> Emit:
    return virtual_id(task, "real_parent.tgid", "real_parent.group_leader.thread_pid")
