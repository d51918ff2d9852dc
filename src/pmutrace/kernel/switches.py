"""Record sched_switch from the tracepoint's own arguments, which costs less than reading perf's record."""

from __future__ import annotations

from functools import cache

from pmutrace.errors import Error
from pmutrace.kernel import features, tasks
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import R0, R1, Label, Program
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.source import BtfTracepoint, Source
from pmutrace.kernel.tracepoints import task_argument
from pmutrace.kernel.values import Scalar, Value, fields_of
from pmutrace.system import btf
from pmutrace.trace import model

NAME = "sched_switch"

# The positions of the tracepoint's arguments. Linux 5.18 added the last (9c2136be0878).
_PREEMPT, _PREV, _NEXT, _PREV_STATE = range(4)
# A task's states, of include/linux/sched.h.
_TASK_UNINTERRUPTIBLE = 0x2
_TASK_REPORT = 0x7F  # the states that are reported as they are
_TASK_IDLE = 0x402
_TASK_RTLOCK_WAIT, _TASK_FROZEN = 0x1000, 0x8000
_REPORTED_IDLE, _REPORTED_PREEMPTED = 0x80, 0x100


def from_arguments(source: Source) -> Source:
    """Return an equal source that reads the arguments. If this kernel cannot give one, return `source`."""
    if not _has_state_argument():
        return source
    previous, following = task_argument(_PREV), task_argument(_NEXT)
    state = Scalar("prev_state", model.S64, _load_reported_state)
    values = (*_task_values("prev", previous), state, *_task_values("next", following))
    if fields_of(values) != fields_of(source.values):
        return source
    return source._replace(hook=BtfTracepoint(NAME), values=values, target=tasks.member(following, "pid"))


@cache
def _has_state_argument() -> bool:
    """The verifier refuses a program that loads an argument which the tracepoint does not have."""
    p, owner = Program(), objects.Objects()
    p.load(R0, R1, 8 * _PREV_STATE)
    try:
        owner.load(objects.BTF_TRACEPOINT, p.finish(0), btf.kernel().tracepoint(NAME))
    except (Error, OSError):
        return False
    finally:
        owner.close()
    return features.has_typed_task()


def _task_values(role: str, task: tasks.Task) -> tuple[Value, ...]:
    return (
        tasks.comm(f"{role}_comm", task),
        tasks.identifier(f"{role}_tid", task, "pid"),
        Scalar(f"{role}_prio", model.S32, tasks.member(task, "prio", tasks.MAX_RT_PRIO)),
    )


def _load_reported_state(p: Program) -> None:
    """Put in R0 the state as the kernel reports it in the record: a single bit, or 0 for a running task."""
    preempted, blocked, idle, done = Label(), Label(), Label(), Label()
    p.load(R0, ARGUMENTS, 8 * _PREEMPT)
    p.jump_if(R0, "&", 1, preempted)
    tasks.member(task_argument(_PREV), "exit_state")(p)
    p.load(R1, ARGUMENTS, 8 * _PREV_STATE)
    p.jump_if(R1, "&", _TASK_RTLOCK_WAIT | _TASK_FROZEN, blocked)
    p.apply(R0, "|", R1)
    p.apply(R1, "&", _TASK_IDLE)
    p.jump_if(R1, "==", _TASK_IDLE, idle)
    p.apply(R0, "&", _TASK_REPORT)
    _keep_highest_bit(p)
    tasks.otherwise(p, preempted, _REPORTED_PREEMPTED, done)
    tasks.otherwise(p, blocked, _TASK_UNINTERRUPTIBLE, done)
    tasks.otherwise(p, idle, _REPORTED_IDLE, done)
    p.place(done)


def _keep_highest_bit(p: Program) -> None:
    """Clear all but the highest bit of the byte in R0: set all the bits below it, then remove those."""
    for shift in (1, 2, 4):
        p.move(R1, R0)
        p.apply(R1, ">>", shift)
        p.apply(R0, "|", R1)
    p.move(R1, R0)
    p.apply(R1, ">>", 1)
    p.apply(R0, "^", R1)
