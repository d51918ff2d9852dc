"""Tell the C code what to draw for each class of a trace's events."""

from __future__ import annotations

from typing import NamedTuple

from pmutrace.analysis import plan as actions
from pmutrace.analysis.plan import NO_SLOT, Step
from pmutrace.analysis.slices import OWN_FIELDS
from pmutrace.export.perfetto.packets import Packets
from pmutrace.trace import fields
from pmutrace.trace.catalog import EventClass

Shape = tuple[int, str, tuple["Shape", ...]]

# native/perfetto/drawing.h has the same numbers.
_SIGNED, _UNSIGNED, _BOOLEAN, _FLOAT, _TEXT, _BLOB, _ARRAY, _STRUCT, _VARIANT, _ABSENT, _STACK = range(11)
_FORMS = {
    fields.FLOAT: _FLOAT,
    fields.STRING: _TEXT,
    fields.TEXT: _TEXT,
    fields.BLOB: _BLOB,
    fields.ARRAY: _ARRAY,
    fields.STRUCT: _STRUCT,
    fields.VARIANT: _VARIANT,
    fields.ABSENT: _ABSENT,
}
# These contexts do not become arguments, because the slice's track already shows them.
_PLACE_CONTEXTS = {"cpu_id", "tid", "vtid", "pid", "vpid", "procname", "thread_name", "task_name"}


class Class(NamedTuple):
    """How to draw one class of events. Each member from `tid` on is a slot in the event's values."""

    action: int
    event_name: int
    slice_name: int
    counters: tuple[int, ...]
    arguments: tuple[tuple[int, int, Shape], ...]  # each as its slot, its interned name and its shape
    tid: int
    pid: int
    comm: int
    cpu: int
    name: int
    id: int
    address: int
    state: int
    other_tid: int
    other_comm: int
    priority: int
    other_priority: int
    target_cpu: int
    stack_pid: int
    stack_ip: int
    stack_chain: int


def describe(
    class_: EventClass, step: Step, stack: tuple[int, int, int, int] | None, packets: Packets
) -> Class:
    """`stack` is the class's item of `Stacks.slots`."""

    def find(name: str, *forms: int) -> int:
        slot = class_.slot(name)
        return slot if slot is not None and _shape(class_.fields[slot])[0] in forms else NO_SLOT

    _, stack_pid, stack_ip, stack_chain = stack or (NO_SLOT,) * 4
    arguments = [
        (slot, packets.argument_name(class_.fields[slot].name), _shape(class_.fields[slot]))
        for slot in _argument_slots(class_, step)
        if slot != stack_chain
    ]
    if stack and step.action != actions.SAMPLE:
        arguments.append((stack_chain, packets.argument_name("stack"), (_STACK, "", ())))
    is_wake = step.action == actions.WAKE
    return Class(
        action=step.action,
        event_name=packets.event_name(class_.name),
        slice_name=packets.event_name("gc" if step.action == actions.GC_BEGIN else step.label.decode()),
        counters=step.counters,
        arguments=tuple(arguments),
        tid=step.tid,
        pid=step.pid,
        comm=step.comm,
        cpu=step.cpu,
        name=find("task_name", _TEXT) if step.action == actions.TASK_SWITCH else step.name,
        id=step.id,
        address=step.address,
        state=step.state,
        other_tid=step.other_tid,
        other_comm=find("comm", _TEXT) if is_wake else step.other_comm,
        priority=find("prio" if is_wake else "prev_prio", _SIGNED, _UNSIGNED),
        other_priority=find("next_prio", _SIGNED, _UNSIGNED),
        target_cpu=find("target_cpu", _SIGNED, _UNSIGNED),
        stack_pid=stack_pid,
        stack_ip=stack_ip,
        stack_chain=stack_chain,
    )


def _argument_slots(class_: EventClass, step: Step) -> list[int]:
    """The slots of the fields that become arguments."""
    shown_elsewhere = (step.tid, step.name, step.id, step.line, step.file, *step.counters)
    named = [(slot, field.name) for slot, field in enumerate(class_.fields) if slot not in shown_elsewhere]
    if step.action == actions.SPAN_END:
        return [slot for slot, name in named if slot >= class_.payload_start and name not in OWN_FIELDS]
    if step.action == actions.GC_BEGIN or (
        step.action == actions.LEAVE and class_.name.startswith("lttng_ust")
    ):
        return []
    return [slot for slot, name in named if slot >= class_.payload_start or name not in _PLACE_CONTEXTS]


def _shape(field: fields.Field) -> Shape:
    if field.kind != fields.INTEGER:
        return _FORMS[field.kind], field.name, tuple(map(_shape, field.members))
    if field.form == fields.BOOLEAN:
        return _BOOLEAN, field.name, ()
    return _SIGNED if field.signed else _UNSIGNED, field.name, ()
