"""Turn a tracepoint into the event that LTTng would record for it."""

from __future__ import annotations

from pmutrace.kernel import block_io, formats, tasks
from pmutrace.kernel.bpf.assembler import R0, R2, R3, Program, Register
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.source import BtfTracepoint, Source, Tracepoint
from pmutrace.kernel.values import Block, Items, Scalar, String, Value
from pmutrace.trace import model

# LTTng begins a name with its subsystem. These are the exceptions.
_PREFIXES = {"irq_vectors": "x86_irq_vectors", "exceptions": "x86_exceptions", "vmscan": "mm_vmscan"}
_NAMES = {
    "kfree_skb": "skb_kfree",
    "consume_skb": "skb_consume",
    "netif_rx": "net_if_rx",
    "netif_receive_skb": "net_if_receive_skb",
}
# The scheduler says "pid" for a thread, and counts priorities from 0 where LTTng counts from -100.
SCHED_FIELDS = {"pid": "tid", "prev_pid": "prev_tid", "next_pid": "next_tid", "old_pid": "old_tid"}
PRIORITIES = {"prio", "prev_prio", "next_prio", "oldprio", "newprio"}
# The subsystems whose events happen to a task, and are not something that it does.
_INCIDENTAL = {"sched", "irq", "irq_vectors", "ipi", "nmi", "timer", "power"}

_MAX_RECORD = 8192  # PERF_MAX_TRACE_SIZE
_ELEMENT_SIZES = {"u16": 2, "s16": 2, "short": 2, "u32": 4, "s32": 4, "int": 4, "u64": 8, "s64": 8, "long": 8}


def event_name(subsystem: str, name: str) -> str:
    prefix = _PREFIXES.get(subsystem, subsystem)
    return _NAMES.get(name) or (name if f"{name}_".startswith(f"{prefix}_") else f"{prefix}_{name}")


def _arguments(p: Program) -> Register:
    return ARGUMENTS


def _element(field: formats.Field) -> model.Integer:
    """The type of an array's element. If its size is unknown, the array is recorded as bytes."""
    if field.length and field.length.isdigit() and int(field.length):
        size = field.size // int(field.length)
    else:
        size = 8 if "*" in field.type else _ELEMENT_SIZES.get(field.type.split()[-1].lstrip("_"), 1)
    if size not in (1, 2, 4, 8) or (not field.location and field.size % size):
        return model.U8
    return model.Integer(size, field.signed)


def _dynamic(field: formats.Field, name: str) -> Value:
    def locate(p: Program) -> None:
        p.load(R2, ARGUMENTS, field.offset, 4)
        p.move(R0, R2)
        p.apply(R0, "&", 0xFFFF)
        p.apply(R2, ">>", 16)
        p.address(R3, ARGUMENTS, field.offset + field.size if field.location == "__rel_loc" else 0)
        p.apply(R3, "+", R0)

    if field.type in ("char", "const char"):
        return String(name, locate, _MAX_RECORD)
    return Items(name, _element(field), locate, _MAX_RECORD)


def _integer(field: formats.Field, name: str, less: int) -> Scalar:
    def load(p: Program) -> None:
        if field.offset % field.size:
            p.address(R3, ARGUMENTS, field.offset)
            tasks.read_memory(p, field.size)
        else:
            p.load(R0, ARGUMENTS, field.offset, field.size)
        if less:
            p.apply(R0, "-", less)

    return Scalar(name, model.Integer(field.size, field.signed, 16 if "*" in field.type else 10), load)


def _value(field: formats.Field, scheduler: bool) -> Value:
    name = SCHED_FIELDS.get(field.name, field.name) if scheduler else field.name
    if field.location:
        return _dynamic(field, name)
    if field.size == 0:  # The string runs to the end of the record.
        return String(name, lambda p: p.address(R3, ARGUMENTS, field.offset), _MAX_RECORD)
    if field.length is None and field.size in (1, 2, 4, 8):
        return _integer(field, name, tasks.MAX_RT_PRIO if scheduler and name in PRIORITIES else 0)
    if field.type in ("char", "const char"):
        return Block(name, model.Text(field.size), _arguments, field.offset)
    element = model.U8 if field.length is None else _element(field)
    return Block(name, model.Array(element, field.size // element.size), _arguments, field.offset)


def task_argument(index: int) -> tasks.Task:
    def task(p: Program) -> Register:
        p.load(R0, ARGUMENTS, 8 * index)
        return R0

    return task


def _fork() -> Source:
    """Build sched_process_fork from its arguments. Viewers need the child's pid, which the record lacks."""
    values: list[Value] = []
    for role, task in (("parent", task_argument(0)), ("child", task_argument(1))):
        values.append(tasks.comm(f"{role}_comm", task))
        values.append(tasks.identifier(f"{role}_tid", task, "pid"))
        values.append(tasks.identifier(f"{role}_pid", task, "tgid"))
    return Source("sched_process_fork", BtfTracepoint("sched_process_fork"), tuple(values), incidental=True)


def source(subsystem: str, name: str) -> Source:
    scheduler = subsystem == "sched"
    if scheduler and name == "sched_process_fork":
        return _fork()
    described = formats.read(subsystem, name)
    values = tuple(_value(field, scheduler) for field in described.fields)
    if subsystem == "block":
        values = block_io.as_lttng(values)
    target = None
    if scheduler and name != "sched_process_wait":  # There, `pid` is only the argument of the call.
        tids = (field for field in described.fields if field.name in ("pid", "next_pid"))
        target = next((_integer(field, field.name, 0).load for field in tids), None)
    return Source(
        event_name(subsystem, name), Tracepoint(described.id), values, target, subsystem in _INCIDENTAL
    )
