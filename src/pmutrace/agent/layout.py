"""Pair each field that the writer can store with its CTF type."""

from __future__ import annotations

from pmutrace.control.settings import Channel, Context
from pmutrace.trace import model, vocabulary
from pmutrace.trace.model import Field
from pmutrace.tuples import NamedTuple

Recipe = tuple[str, int, str]  # How the writer gets a context: see context_parse.


class Column(NamedTuple):
    type: model.FieldType
    recipe: Recipe


# By the writer's `enum code`.
_TYPES: dict[str, model.FieldType] = {
    "?": model.U8,
    "i": model.S32,
    "q": model.S64,
    "Q": model.U64,
    "d": model.Double(),
    "s": model.String(),
}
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
    **{name: Column(type_, (name, 0, "")) for name, type_ in _SIMPLE.items()},
    **{
        f"v{which}{kind}": Column(model.U32, (kind, index, ""))
        for kind in ("uid", "gid")
        for index, which in enumerate(("", "e", "s"))
    },
    **{
        f"{kind}_ns": Column(model.U64, ("namespace", 0, f"/proc/thread-self/ns/{kind}"))
        for kind in ("cgroup", "ipc", "mnt", "net", "pid", "time", "user", "uts")
    },
}


def counters_of(channel: Channel) -> tuple[Context, ...]:
    """The channel's counters and those of its rules, in the order of their slots."""
    contexts = (*channel.contexts, *(context for rule in channel.rules for context in rule.contexts))
    return tuple({context.field: context for context in contexts if context.kind == "counter"}.values())


def column(context: Context, counters: tuple[Context, ...]) -> Column:
    if context.kind == "counter":
        return Column(
            model.U64, ("counter", [counter.field for counter in counters].index(context.field), "")
        )
    if context.kind == "app":
        return Column(model.String(), ("app", 0, context.source))
    return TASK_COLUMNS[context.source]


def context_fields(contexts: tuple[Context, ...], counters: tuple[Context, ...]) -> tuple[Field, ...]:
    return tuple(Field(context.field, column(context, counters).type) for context in contexts)


def payload_fields(names: tuple[str, ...], codes: str) -> tuple[Field, ...]:
    fields = []
    for name, code in zip(names, codes, strict=True):
        if code == "y":
            length = vocabulary.length_field(name)
            fields += [Field(length, model.U32), Field(name, model.Sequence(model.U8, length))]
        else:
            fields.append(Field(name, _TYPES[code]))
    return tuple(fields)
