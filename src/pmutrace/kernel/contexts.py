"""The task contexts of the kernel domain."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.ctf import model
from pmutrace.errors import Error
from pmutrace.kernel import tasks
from pmutrace.kernel.tasks import current, member
from pmutrace.kernel.values import Scalar, Value

_MAKERS: dict[str, Callable[[str], Value]] = {
    "pid": lambda field: tasks.identifier(field, current, "tgid"),
    "tid": lambda field: tasks.identifier(field, current, "pid"),
    "ppid": lambda field: tasks.identifier(field, current, "real_parent.tgid"),
    "vpid": lambda field: Scalar(field, model.S32, tasks.vpid(current)),
    "vtid": lambda field: Scalar(field, model.S32, tasks.vtid(current)),
    "vppid": lambda field: Scalar(field, model.S32, tasks.vppid(current)),
    "procname": lambda field: tasks.comm(field, current),
    "prio": lambda field: Scalar(field, model.S8, member(current, "prio", tasks.MAX_RT_PRIO)),
    "nice": lambda field: Scalar(field, model.S8, member(current, "static_prio", tasks.DEFAULT_PRIO)),
}


def task_context(name: str, field: str) -> Value:
    if name not in _MAKERS:
        raise Error(f"the kernel domain has no context {name!r}")
    return _MAKERS[name](field)
