"""Compute a CPU's `cpu-clock` or `task-clock` from an event's time, when events follow each other closely.

Both advance with the wall clock, and the helper that reads them costs a third of an event. So after a real
read, the events of the next 20 µs add the time that has passed to its result.
"""

from __future__ import annotations

from pmutrace.kernel import frame
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.buffers import SLOT_SIZE, slot_count
from pmutrace.kernel.values import Emit

_UNREAD = -1  # model.UNREAD, as a signed operand
_LIFE_NS = 20_000
_SLOWEST_READ_NS = 1_000  # A slower read may have been interrupted, so its moment is not known.

# The offsets in each CPU's state.
_LEAD = 0  # the counter minus the event's time, at the last real read
_VALID_UNTIL = 8
_LATEST = 16  # the highest value that an event has got

_STATE, _COUNT = frame.SAVED, frame.SAVED + 8


class ClockReader:
    def __init__(self, owner: Objects, really_read: Emit) -> None:
        """`really_read` must leave the count in R0, or model.UNREAD."""
        self._slots = slot_count()
        self._states = owner.shared(self._slots * SLOT_SIZE).fd
        self._really_read = really_read

    def read(self, p: Program, time: int) -> None:
        """Leave the count in R0, or model.UNREAD. `time` is the offset of the event's time in the record."""
        expired, known, highest, done = Label(), Label(), Label(), Label()
        p.move(R0, _UNREAD)
        p.load(R2, FRAME, frame.CPU, 2)
        p.jump_if(R2, ">=", self._slots, done)
        p.apply(R2, "*", SLOT_SIZE)
        p.map_value(R1, self._states)
        p.apply(R1, "+", R2)
        p.load(R0, frame.RECORD, time)
        p.load(R2, R1, _VALID_UNTIL)
        p.jump_if(R0, ">=", R2, expired)
        p.load(R2, R1, _LEAD)
        p.apply(R0, "+", R2)
        p.jump(known)

        p.place(expired)
        p.store(FRAME, _STATE, R1)
        self._really_read(p)
        p.jump_if(R0, "==", _UNREAD, done)
        p.store(FRAME, _COUNT, R0)
        p.call("ktime_get_ns")
        p.move(R3, R0)
        p.load(R0, FRAME, _COUNT)
        p.load(R1, FRAME, _STATE)
        p.load(R2, frame.RECORD, time)
        p.apply(R3, "-", R2)
        p.jump_if(R3, ">", _SLOWEST_READ_NS, known)
        p.move(R3, R0)
        p.apply(R3, "-", R2)
        p.store(R1, _LEAD, R3)
        p.apply(R2, "+", _LIFE_NS)
        p.store(R1, _VALID_UNTIL, R2)

        # A computed value can be slightly ahead of the next real one, and a counter must never go back.
        p.place(known)
        p.load(R2, R1, _LATEST)
        p.jump_if(R0, ">=", R2, highest)
        p.move(R0, R2)
        p.place(highest)
        p.store(R1, _LATEST, R0)
        p.place(done)
