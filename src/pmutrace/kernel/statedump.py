"""The state dump event, which describes a task with the fields that viewers of LTTng's traces expect."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.kernel import tasks
from pmutrace.kernel.bpf.assembler import R0, R3, Label, Program
from pmutrace.kernel.tasks import subject
from pmutrace.kernel.values import Emit, Scalar, String, Value
from pmutrace.system import btf
from pmutrace.trace import model

NAME = "lttng_statedump_process_state"

_PF_KTHREAD_BIT = 21
_MODE_UNKNOWN = 5
_WAIT_CPU, _ZOMBIE, _WAIT = 2, 4, 5


def _constant(value: int) -> Emit:
    return lambda p: p.move(R0, value)


def _is_kernel_thread(p: Program) -> None:
    tasks.member(subject, "flags")(p)
    p.apply(R0, ">>", _PF_KTHREAD_BIT)
    p.apply(R0, "&", 1)


def _status(p: Program) -> None:
    try:
        btf.kernel().member("task_struct", state := "__state")
    except Error:  # Linux 5.14 renamed it.
        state = "state"
    zombie, waiting, done = Label(), Label(), Label()
    tasks.member(subject, "exit_state")(p)
    p.jump_if(R0, "!=", 0, zombie)
    tasks.member(subject, state)(p)
    p.jump_if(R0, "!=", 0, waiting)
    p.move(R0, _WAIT_CPU)
    tasks.otherwise(p, zombie, _ZOMBIE, done)
    tasks.otherwise(p, waiting, _WAIT, done)
    p.place(done)


def _own_name(p: Program) -> None:
    p.address(R3, subject(p), tasks.offset("comm"))


def values(locate_name: Emit = _own_name) -> tuple[Value, ...]:
    return (
        tasks.identifier("tid", subject, "pid"),
        tasks.identifier("pid", subject, "tgid"),
        tasks.identifier("ppid", subject, "real_parent.tgid"),
        String("name", locate_name, 16),
        Scalar("type", model.S8, _is_kernel_thread),
        Scalar("mode", model.S8, _constant(_MODE_UNKNOWN)),
        Scalar("submode", model.S8, _constant(0)),
        Scalar("status", model.S8, _status),
        Scalar("vtid", model.S32, tasks.vtid(subject)),
        Scalar("vpid", model.S32, tasks.vpid(subject)),
    )
