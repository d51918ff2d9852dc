"""Generate the code that puts one event into a channel's ring."""

from __future__ import annotations

from pmutrace.kernel import buffers, features, frame
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program, Register
from pmutrace.kernel.counters import CounterArray
from pmutrace.kernel.frame import ARGUMENTS, CURRENT, CURSOR, RECORD
from pmutrace.kernel.gate import Gate
from pmutrace.kernel.values import Emit, FieldWriter, Scalar, Writable
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

# struct record, of native/drain/ring.h
_LOST, _SIZE, _ID, _TIMESTAMP, _BODY = 0, 4, 6, 8, 16
_TRAILER_SIZE = 8  # struct trailer, of native/drain/stacks.c
_NO_WAKEUP, _FORCE_WAKEUP = 1, 2
_TRIES = 3
_WAKE_AT = 8  # The recorder is woken each time that one eighth of a ring has been written.


class Event(NamedTuple):
    id: int | Emit  # or code that leaves the id in R0
    values: tuple[Writable, ...]  # the channel's contexts, the event's own, then its fields
    counters: tuple[CounterArray, ...]  # the counters to read; `counter` refers to them by index


def counter(field: str, index: int) -> Scalar:
    """The value of a counter that was read together with the event's time."""
    return Scalar(field, model.U64, lambda p: p.load(R0, FRAME, frame.COUNTERS + 8 * index))


def precompute(p: Program, value: Scalar, slot: int) -> Scalar:
    """Compute a value now and keep it on the stack. Returns a value that loads it from there."""
    value.load(p)
    p.store(FRAME, slot, R0, value.type.size)
    return value._replace(load=lambda p: p.load(R0, FRAME, slot, value.type.size))


def begin() -> Program:
    """Start a program, with ARGUMENTS and CURRENT set."""
    p = Program()
    prologue(p)
    return p


def prologue(p: Program) -> None:
    p.move(ARGUMENTS, R1)
    p.call("get_current_task_btf" if features.has_typed_task() else "get_current_task")
    p.move(CURRENT, R0)


def find_slot(p: Program, memory: buffers.Buffers, missing: Label) -> None:
    """Set frame.CPU and frame.SLOT, and leave the offset of this CPU's slot in R0."""
    p.call("get_smp_processor_id")
    p.jump_if(R0, ">=", memory.slots, missing)
    p.store(FRAME, frame.CPU, R0, 2)
    p.store(FRAME, frame.SCRATCH, R0, 4)
    p.apply(R0, "*", buffers.SLOT_SIZE)
    p.map_value(R1, memory.state.fd)
    p.apply(R1, "+", R0)
    p.store(FRAME, frame.SLOT, R1)


def find_ring(p: Program, memory: buffers.Buffers) -> None:
    """Put this CPU's ring in R0, or 0 if it has none. The key is the one that `find_slot` left in SCRATCH."""
    p.map(R1, memory.ring_array)
    p.address(R2, FRAME, frame.SCRATCH)
    p.call("map_lookup_elem")


class Emitter:
    def __init__(self, memory: buffers.Buffers, gate: Gate) -> None:
        self._buffers, self._gate = memory, gate

    def enter(self, p: Program, skip: Label, even_disabled: bool = False) -> None:
        """Find this CPU's slot and ring. This comes before `record`."""
        find_slot(p, self._buffers, skip)
        if not even_disabled:
            self._gate.guard(p, skip)
        find_ring(p, self._buffers)
        p.store(FRAME, frame.RING, R0)

    def record(self, p: Program, event: Event) -> None:
        """Write the event, or count it as lost."""
        lost, done = Label(), Label()
        first = _BODY + sum(value.room(whole=False) for value in event.values)
        whole = _BODY + sum(value.room(whole=True) for value in event.values)
        if first < whole:
            overflow = Label()
            self._attempt(p, event, first, overflow, lost)
            p.jump(done)
            p.place(overflow)
            _discard(p)
        self._attempt(p, event, whole, None, lost)
        p.jump(done)
        p.place(lost)
        p.load(R1, FRAME, frame.SLOT)
        p.move(R0, 1)
        p.atomic_add(R1, buffers.LOST, R0)
        p.place(done)

    def _attempt(self, p: Program, event: Event, size: int, overflow: Label | None, lost: Label) -> None:
        trailer = size if self._buffers.has_stacks else 0
        if trailer:
            size += _TRAILER_SIZE
        self._reserve_and_stamp(p, event.counters, size, lost)
        if trailer:
            p.store(RECORD, trailer, 0, 4)
        if isinstance(event.id, int):
            p.store(RECORD, _ID, event.id, 2)
        else:
            event.id(p)
            p.store(RECORD, _ID, R0, 2)
        p.move(CURSOR, RECORD)
        writer = FieldWriter(p, _BODY, overflow, trailer)
        for value in event.values:
            value.write(writer)
        p.apply(CURSOR, "-", RECORD)
        p.apply(CURSOR, "+", writer.offset - _ID)
        p.store(RECORD, _SIZE, CURSOR, 2)
        self._submit(p, size)

    def _reserve_and_stamp(
        self, p: Program, counters: tuple[CounterArray, ...], size: int, lost: Label
    ) -> None:
        """Reserve space, then read the clock and the counters.

        Another event may interrupt between those steps. It would come later in the ring but have an earlier
        time. The slot's sequence number shows when that happened, and the code then starts again.
        """
        stamped = Label()
        p.move(R0, 0)
        p.store(FRAME, frame.TRIES, R0)  # Older verifiers forget a constant that is stored directly.
        again = p.place(Label())
        p.load(R1, FRAME, frame.SLOT)
        p.load(R0, R1, buffers.SEQUENCE, 4)
        p.apply(R0, "+", 1)
        p.store(R1, buffers.SEQUENCE, R0, 4)
        p.store(FRAME, frame.SEQUENCE, R0, 4)

        p.load(R1, FRAME, frame.RING)
        p.jump_if(R1, "==", 0, lost)
        p.move(R2, size)
        p.move(R3, 0)
        p.call("ringbuf_reserve")
        p.jump_if(R0, "==", 0, lost)
        p.move(RECORD, R0)

        p.call("ktime_get_ns")
        p.store(RECORD, _TIMESTAMP, R0)
        for index, array in enumerate(counters):
            if array.clock:
                array.clock.read(p, _TIMESTAMP)
            else:
                array.read(p)
            p.store(FRAME, frame.COUNTERS + 8 * index, R0)

        p.load(R1, FRAME, frame.SLOT)
        p.load(R0, R1, buffers.LOST, 4)
        p.store(RECORD, _LOST, R0, 4)
        p.load(R0, R1, buffers.SEQUENCE, 4)
        p.load(R1, FRAME, frame.SEQUENCE, 4)
        p.jump_if(R0, "==", R1, stamped)
        _discard(p)
        p.load(R0, FRAME, frame.TRIES)
        p.apply(R0, "+", 1)
        p.jump_if(R0, ">=", _TRIES, lost)
        p.store(FRAME, frame.TRIES, R0)
        p.jump(again)
        p.place(stamped)

    def _submit(self, p: Program, size: int) -> None:
        wake_up_flag(p, R2, size, self._buffers.size)
        p.move(R1, RECORD)
        p.call("ringbuf_submit")


def wake_up_flag(p: Program, flag: Register, size: int, ring_size: int) -> None:
    """Count `size` more bytes, and put in `flag` whether to wake the recorder. It clobbers R0 and R1."""
    quiet = Label()
    p.move(flag, _NO_WAKEUP)
    p.load(R1, FRAME, frame.SLOT)
    p.load(R0, R1, buffers.SINCE_WAKEUP)
    p.apply(R0, "+", size)
    p.jump_if(R0, "<", ring_size // _WAKE_AT, quiet)
    p.move(R0, 0)
    p.move(flag, _FORCE_WAKEUP)
    p.place(quiet)
    p.store(R1, buffers.SINCE_WAKEUP, R0)


def _discard(p: Program) -> None:
    p.move(R1, RECORD)
    p.move(R2, _NO_WAKEUP)
    p.call("ringbuf_discard")
