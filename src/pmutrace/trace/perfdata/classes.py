"""The event classes that native/perfdata writes. A sample has the same fields as one of pmutrace's own."""

from __future__ import annotations

import re
from typing import NamedTuple

from pmutrace.trace import model
from pmutrace.trace.model import Field
from pmutrace.trace.perfdata import attrs, tracepoints
from pmutrace.trace.perfdata.header import Header

CONTEXT = (Field("procname", model.Text(16)),)

_TASK = (Field("pid", model.S32), Field("tid", model.S32))
_SWITCH = (Field("out", model.U8), Field("preempted", model.U8))
_OTHER_TASK = (Field("other_pid", model.S32), Field("other_tid", model.S32))
SWITCHES = (
    model.EventClass(0, "context_switch", _SWITCH, _TASK),
    model.EventClass(1, "context_switch", _SWITCH + _OTHER_TASK, _TASK),
)

# The optional fields of a sample, each with its PERF_SAMPLE_* bits, in the order that they have in a record.
_EXTRAS = (
    (attrs.ADDR, Field("addr", model.ADDRESS)),
    (1 << 14 | 1 << 24, Field("weight", model.U64)),
    (1 << 15, Field("data_src", model.ADDRESS)),
    (1 << 17, Field("transaction", model.ADDRESS)),
    (1 << 19, Field("phys_addr", model.ADDRESS)),
    (1 << 21, Field("cgroup", model.U64)),
    (1 << 22, Field("data_page_size", model.U64)),
    (1 << 23, Field("code_page_size", model.U64)),
)


class Shape(NamedTuple):
    """What an attr's first sample showed about the fields of all its samples."""

    members: list[int]  # the other attrs of its group, whose counts each sample has
    shows_cpu: bool
    tracepoint: tracepoints.Tracepoint | None


def _identifier(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_") or "field"


def _unused(name: str, taken: set[str]) -> str:
    """A name that is not in `taken`, and is then added to it."""
    found = name
    if found in taken:
        found = f"{name}_{len(taken)}"
    while found in taken:
        found += "_"
    taken.add(found)
    return found


def _sequence(name: str, element: model.Integer) -> list[Field]:
    return [Field(f"_{name}_length", model.U32), Field(name, model.Sequence(element, f"_{name}_length"))]


def counters(header: Header, shapes: dict[int, Shape]) -> dict[int, model.Counter]:
    """The counter for each attr that is a group's member. Members with the same name share a counter."""
    taken: set[str] = set()
    known: dict[tuple[str, int], model.Counter] = {}
    found = {}
    for shape in shapes.values():
        names = [header.name_of(member) for member in shape.members]
        for place, (member, name) in enumerate(zip(shape.members, names, strict=True)):
            key = (name, names[:place].count(name))
            if key not in known:
                field = _unused(f"perf_cpu_{_identifier(name)}", taken)
                known[key] = model.Counter(field, name, "cpu", "perf_event")
            found[member] = known[key]
    return found


def sample(header: Header, index: int, shape: Shape, counted: dict[int, model.Counter]) -> model.EventClass:
    attr = header.attrs[index]
    context = [Field("cpu_id", model.U32)] if shape.shows_cpu else []
    taken = {"cpu_id", "procname"}
    context += [Field(_unused(counted[member].field, taken), model.U64) for member in shape.members]
    fields = [Field("ip", model.ADDRESS), *_TASK, Field("period", model.U64)]
    if attr.has_stack:
        fields += _sequence("callchain", model.ADDRESS)
    if attr.sample_type & attrs.STACK_USER:
        fields.append(Field("stack_cut", model.U8))
    fields += [field for bits, field in _EXTRAS if attr.sample_type & bits]
    if attr.sample_type & attrs.BRANCH_STACK:
        fields += _sequence("branch_from", model.ADDRESS) + _sequence("branch_to", model.ADDRESS)
    if shape.tracepoint:
        taken |= {"callchain", *(field.name for field in fields)}
        for raw in shape.tracepoint.fields:
            name = _identifier(raw.name)
            name = _identifier(f"{shape.tracepoint.system}_{name}") if name in taken else name
            fields += _raw(_unused(name, taken), raw)
    return model.EventClass(len(SWITCHES) + index, header.name_of(index), tuple(fields), tuple(context))


def _raw(name: str, raw: tracepoints.RawField) -> list[Field]:
    if raw.element is None:
        return [Field(name, model.String())]
    if raw.place != tracepoints.FIXED:
        return _sequence(name, raw.element)
    return [
        Field(name, model.Array(raw.element, raw.size // raw.element.size) if raw.is_array else raw.element)
    ]
