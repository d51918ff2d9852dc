"""Give the events of a channel their stacks.

A program writes its event with an empty `callchain`, and ends with a tail call to the stages that capture.
Those put the capture in the same ring, and native/drain joins the two.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pmutrace.control.settings import Scope
from pmutrace.kernel import buffers, frame
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, Label, Program
from pmutrace.kernel.capture import stage
from pmutrace.kernel.capture.capturer import Capturer
from pmutrace.kernel.emit import wake_up_flag
from pmutrace.kernel.loader import Loader
from pmutrace.kernel.source import BtfTracepoint, Hook, Probe, Syscall, Tracepoint
from pmutrace.kernel.values import Stack
from pmutrace.stacks.recorder import StackRecorder

_ARMED = -1  # in frame.TRIES, once an event is written that waits for a capture
_UNREAD_BYTES = 0  # for ringbuf_query
_DATA, _SIZE = frame.COUNTERS, frame.COUNTERS + 8
# A program at a tracepoint's own arguments finds these on the kernel's stack: itself, and bpf_trace_run.
_OWN_FRAMES = 2


class EventStacks:
    def __init__(
        self, owner: objects.Objects, loader: Loader, memory: buffers.Buffers, scope: Scope, most_copied: int
    ) -> None:
        self._owner, self._loader, self._buffers = owner, loader, memory
        self._families: dict[str, stage.Family] = {}
        self.recorder = StackRecorder(scope)
        try:
            self.capturer = Capturer(
                owner, self.recorder, scope, min(most_copied or memory.size, memory.size // 4)
            )
        except BaseException:
            self.recorder.close()
            raise

    def value(self, field: str, hook: Hook, guard: Callable[[Program, Label], None]) -> Stack:
        """`guard` goes to its label if the running task is not to be looked into."""

        def arm(p: Program, skip: Label) -> None:
            guard(p, skip)
            p.move(R0, _ARMED)
            p.store(FRAME, frame.TRIES, R0)
            stage.ticket(p, self._family(hook).number)

        return Stack(field, arm)

    def begin(self, p: Program) -> None:
        p.move(R0, 0)
        p.store(FRAME, frame.TRIES, R0)

    def capture(self, p: Program, hook: Hook) -> None:
        """End a program that had `begin`."""
        p.load(R0, FRAME, frame.TRIES)
        p.jump_if(R0, "!=", _ARMED, done := Label())
        stage.tail_call(p, self._family(hook).programs, stage.BEGIN)
        p.place(done)

    def _family(self, hook: Hook) -> stage.Family:
        """A tail call reaches only programs of its own type, and only those made for its BTF tracepoint."""
        if isinstance(hook, Syscall):
            hook = BtfTracepoint(hook.tracepoint)
        key = (
            "tracepoint"
            if isinstance(hook, Tracepoint)
            else hook.pmu
            if isinstance(hook, Probe)
            else hook.name
        )
        if key not in self._families:
            is_btf = isinstance(hook, BtfTracepoint)
            programs = self._owner.fd_array(objects.PROGRAM_ARRAY, stage.STAGES)
            family = self._families[key] = stage.Family(
                len(self._families) + 1, programs, not is_btf, self._send
            )
            self.capturer.load(family, partial(self._loader.load, "stacks", hook), _OWN_FRAMES * is_btf)
        return self._families[key]

    def _send(self, p: Program, failed: Label, is_optional: bool) -> None:
        p.store(FRAME, _DATA, R2)
        p.store(FRAME, _SIZE, R3)
        p.call("get_smp_processor_id")
        p.jump_if(R0, ">=", self._buffers.slots, failed)
        p.store(FRAME, frame.SCRATCH, R0, 4)
        p.apply(R0, "*", buffers.SLOT_SIZE)
        p.map_value(R1, self._buffers.state.fd)
        p.apply(R1, "+", R0)
        p.store(FRAME, frame.SLOT, R1)
        p.map(R1, self._buffers.ring_array)
        p.address(R2, FRAME, frame.SCRATCH)
        p.call("map_lookup_elem")
        p.jump_if(R0, "==", 0, failed)
        p.store(FRAME, frame.RING, R0)
        if is_optional:  # The end of the ring is kept for events: one without its stack still counts.
            p.move(R1, R0)
            p.move(R2, _UNREAD_BYTES)
            p.call("ringbuf_query")
            p.jump_if(R0, ">", self._buffers.size // 4 * 3, failed)
        p.load(R3, FRAME, _SIZE)
        p.apply(R3, "&", 0xFFFF)
        wake_up_flag(p, R4, R3, self._buffers.size)
        p.load(R1, FRAME, frame.RING)
        p.load(R2, FRAME, _DATA)
        p.call("ringbuf_output")
        p.jump_if(R0, "!=", 0, failed)
