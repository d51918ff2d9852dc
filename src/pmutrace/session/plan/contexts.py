"""The CTF type of each context of the user domain, and how the core gets its value."""

from __future__ import annotations

from pmutrace.control.settings import Channel, Context
from pmutrace.session.plan.encoding import number, string
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple


class Column(NamedTuple):
    """A context's type, and then the members of its `struct context` in native/core/context.h."""

    type: model.FieldType
    kind: str
    slot: int = 0
    key: str = ""

    def encoded(self) -> bytes:
        return string(self.kind) + number(self.slot) + string(self.key)


_SIMPLE: dict[str, model.FieldType] = {
    "vpid": model.S32,
    "vtid": model.S32,
    "pthread_id": model.U64,
    "procname": model.Text(17),
    "cpu_id": model.S32,
    "ip": model.ADDRESS,
    "thread_name": model.String(),
    "task_name": model.String(),
}
TASK_COLUMNS = {
    **{name: Column(type_, name) for name, type_ in _SIMPLE.items()},
    **{
        f"v{which}{kind}": Column(model.U32, kind, slot)
        for kind in ("uid", "gid")
        for slot, which in enumerate(("", "e", "s"))
    },
    **{
        f"{kind}_ns": Column(model.U64, "namespace", key=f"/proc/thread-self/ns/{kind}")
        for kind in ("cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts")
    },
}


def all_of(channel: Channel) -> tuple[Context, ...]:
    """The channel's contexts, and then those that only some of its rules have."""
    by_field: dict[str, Context] = {}
    for context in (*channel.contexts, *(context for rule in channel.rules for context in rule.contexts)):
        by_field.setdefault(context.field, context)
    return tuple(by_field.values())


def counters_of(channel: Channel) -> tuple[Context, ...]:
    """The channel's counters, in the order of their slots."""
    return tuple(context for context in all_of(channel) if context.kind == "counter")


def application(name: str) -> Column:
    return Column(model.String(), "app", key=name)


def column(context: Context, counters: tuple[Context, ...]) -> Column:
    if context.kind == "counter":
        return Column(model.U64, "counter", counters.index(context))
    return application(context.source) if context.kind == "app" else TASK_COLUMNS[context.source]
