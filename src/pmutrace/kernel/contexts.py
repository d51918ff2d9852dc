"""The task contexts of the kernel domain."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.errors import Error
from pmutrace.kernel import credentials, tasks
from pmutrace.kernel.bpf.assembler import R0, R3, R4, Label, Program
from pmutrace.kernel.tasks import current, member
from pmutrace.kernel.values import Callstack, Scalar, Stack, String, Value
from pmutrace.trace import model

Maker = Callable[[str], Value]  # It takes the name of the field.

_HOSTNAME_SIZE = 65
_NAMESPACES = {
    **{f"{kind}_ns": f"nsproxy.{kind}_ns" for kind in ("cgroup", "ipc", "mnt", "net", "time", "uts")},
    "user_ns": "cred.user_ns",
}
_IDS = ("uid", "euid", "suid", "gid", "egid", "sgid")
_REFUSED = {
    "interruptible": "a BPF program cannot see whether interrupts were on",
    "preemptible": "the kernel turns preemption off, or hides its state, to run a BPF program",
    "need_reschedule": "the kernel does not publish which of a thread's flags that is",
    "migratable": "the kernel pins a task to its CPU to run a BPF program",
}


def _hostname(p: Program) -> None:
    missing, done = Label(), Label()
    base, found = tasks.reach(p, current, "nsproxy.uts_ns.name.nodename", missing)
    p.address(R3, base, found.offset)
    p.jump(done)
    p.place(missing)
    p.move(R3, 0)
    p.place(done)


def _pid_namespace(p: Program) -> None:
    missing, done = Label(), Label()
    tasks.follow(p, current, "group_leader.thread_pid", missing)
    tasks.fetch(p, R4, R0, tasks.offset("level", "pid"), 4, keep=(R0,))
    tasks.upid(p, "ns")
    p.address(R3, R0, tasks.offset("ns.inum", "pid_namespace"))
    tasks.read_memory(p, 4)
    tasks.otherwise(p, missing, 0, done)
    p.place(done)


def _unsigned(path: str) -> Maker:
    def make(field: str) -> Value:
        tasks.offset(path)  # This raises Error at once if the kernel was built without the feature.
        return Scalar(field, model.U32, member(current, path))

    return make


def _virtual(name: str) -> Maker:
    return lambda field: Scalar(field, model.U32, credentials.virtual_id(name))


_MAKERS: dict[str, Maker] = {
    "pid": lambda field: tasks.identifier(field, current, "tgid"),
    "tid": lambda field: tasks.identifier(field, current, "pid"),
    "ppid": lambda field: tasks.identifier(field, current, "real_parent.tgid"),
    "vpid": lambda field: Scalar(field, model.S32, tasks.vpid(current)),
    "vtid": lambda field: Scalar(field, model.S32, tasks.vtid(current)),
    "vppid": lambda field: Scalar(field, model.S32, tasks.vppid(current)),
    "procname": lambda field: tasks.comm(field, current),
    "prio": lambda field: Scalar(field, model.S8, member(current, "prio", tasks.MAX_RT_PRIO)),
    "nice": lambda field: Scalar(field, model.S8, member(current, "static_prio", tasks.DEFAULT_PRIO)),
    "hostname": lambda field: String(field, _hostname, _HOSTNAME_SIZE, nullable=True),
    "stack": Stack,
    "callstack-kernel": lambda field: Callstack(field, "kernel"),
    "callstack-user": lambda field: Callstack(field, "user"),
    "pid_ns": lambda field: Scalar(field, model.U32, _pid_namespace),
    **{name: _unsigned(f"{path}.ns.inum") for name, path in _NAMESPACES.items()},
    **{name: _unsigned(f"cred.{name}") for name in _IDS},
    **{f"v{name}": _virtual(name) for name in _IDS},
}
# Their code is too long to repeat in each variant of a program.
LONG_CODE = tuple(f"v{name}" for name in _IDS)
CALLSTACKS = {"callstack-kernel", "callstack-user"}
NAMES = (*_MAKERS, *_REFUSED)


def task_context(name: str, field: str) -> Value:
    if name in _REFUSED:
        raise Error(f"the context {name!r} is not offered, because it cannot be exact: {_REFUSED[name]}")
    if name not in _MAKERS:
        raise Error(f"the kernel domain has no context {name!r}")
    try:
        return _MAKERS[name](field)
    except Error as error:
        raise Error(f"the context {name!r} is not available: {error}") from None
