"""A source is one kind of event, together with the place in the kernel that it comes from."""

from __future__ import annotations

from pmutrace.kernel.values import Emit, Value
from pmutrace.tuples import NamedTuple


class Tracepoint(NamedTuple):
    """The program gets the record that tracefs describes."""

    id: int


class BtfTracepoint(NamedTuple):
    """The program gets the tracepoint's own arguments."""

    name: str


class Syscall(NamedTuple):
    """One program serves all the calls at a tracepoint."""

    tracepoint: str  # sys_enter or sys_exit
    number: int


class Probe(NamedTuple):
    """The program gets the registers."""

    pmu: str  # kprobe or uprobe
    place: str  # a kernel symbol or a file; "" if `offset` is an address
    offset: int
    on_return: bool = False
    semaphore: int = 0


Hook = Tracepoint | BtfTracepoint | Syscall | Probe


class Source(NamedTuple):
    name: str  # in the trace
    hook: Hook
    values: tuple[Value, ...]
    # Loads the tid of a second task, such as the one that is woken. If that is in scope, the event is kept.
    target: Emit | None = None
    # The event happens to a task and is not its doing, so it is kept for the recorder too.
    incidental: bool = False
