"""Give the events of a channel their stacks.

A program writes its event with an empty `callchain`. It ends with a tail call to the stages that capture the
stack. Those put the capture in the same ring, and native/drain joins it to the event.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from pmutrace.control.settings import Scope
from pmutrace.kernel import buffers, emit, frame
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, Label, Program
from pmutrace.kernel.capture import stage
from pmutrace.kernel.capture.capturer import Capturer
from pmutrace.kernel.loader import Loader
from pmutrace.kernel.source import BtfTracepoint, Hook, Probe, Syscall, Tracepoint
from pmutrace.kernel.values import Stack
from pmutrace.stacks.recorder import StackRecorder

_NEEDS_CAPTURE = -1  # The value of frame.TRIES after an event was written that needs a capture.
_UNREAD_BYTES = 0  # for ringbuf_query
_DATA, _SIZE = frame.COUNTERS, frame.COUNTERS + 8
# The kernel stack of a BTF tracepoint's program starts with the program itself and bpf_trace_run.
_OWN_FRAMES = 2


class EventStacks:
    def __init__(
        self,
        owner: objects.Objects,
        loader: Loader,
        memory: buffers.Buffers,
        scope: Scope,
        max_copy_size: int,
    ) -> None:
        self._owner, self._loader, self._buffers = owner, loader, memory
        self._families: dict[str, stage.Family] = {}
        self.recorder = StackRecorder(scope)
        try:
            self.capturer = Capturer(
                owner, self.recorder, scope, min(max_copy_size or memory.size, memory.size // 4)
            )
        except BaseException:
            self.recorder.close()
            raise

    def value(self, field: str, hook: Hook, guard: Callable[[Program, Label], None]) -> Stack:
        """The field for a stack. `guard` jumps to its label if the running task's stack must not be read."""

        def request_capture(p: Program, skip: Label) -> None:
            guard(p, skip)
            p.move(R0, _NEEDS_CAPTURE)
            p.store(FRAME, frame.TRIES, R0)
            stage.ticket(p, self._family(hook).number)

        return Stack(field, request_capture)

    def begin(self, p: Program) -> None:
        p.move(R0, 0)
        p.store(FRAME, frame.TRIES, R0)

    def capture(self, p: Program, hook: Hook) -> None:
        """Capture the stack if an event needs it. This ends a program that started with `begin`."""
        p.load(R0, FRAME, frame.TRIES)
        p.jump_if(R0, "!=", _NEEDS_CAPTURE, done := Label())
        stage.tail_call(p, self._family(hook).programs, stage.BEGIN)
        p.place(done)

    def _family(self, hook: Hook) -> stage.Family:
        """Return the stages for this hook, and load them if necessary.

        A tail call can reach only a program of the same type and, for a BTF tracepoint, of the same
        tracepoint.
        """
        if isinstance(hook, Syscall):
            hook = BtfTracepoint(hook.tracepoint)
        if isinstance(hook, Tracepoint):
            key = "tracepoint"
        elif isinstance(hook, Probe):
            key = hook.pmu
        else:
            key = hook.name
        if key not in self._families:
            is_btf = isinstance(hook, BtfTracepoint)
            programs = self._owner.fd_array(objects.PROGRAM_ARRAY, stage.STAGES)
            result, skipped_frames = (0, _OWN_FRAMES) if is_btf else (1, 0)
            family = stage.Family(len(self._families) + 1, programs, result, self._send)
            self._families[key] = family
            self.capturer.load(family, partial(self._loader.load, "stacks", hook), skipped_frames)
        return self._families[key]

    def _send(self, p: Program, failed: Label, is_optional: bool) -> None:
        p.store(FRAME, _DATA, R2)
        p.store(FRAME, _SIZE, R3)
        emit.find_slot(p, self._buffers, failed)
        emit.find_ring(p, self._buffers)
        p.jump_if(R0, "==", 0, failed)
        p.store(FRAME, frame.RING, R0)
        if is_optional:  # The last quarter of the ring is kept for events, which matter more than stacks.
            p.move(R1, R0)
            p.move(R2, _UNREAD_BYTES)
            p.call("ringbuf_query")
            p.jump_if(R0, ">", self._buffers.size // 4 * 3, failed)
        p.load(R3, FRAME, _SIZE)
        p.apply(R3, "&", 0xFFFF)
        emit.wake_up_flag(p, R4, R3, self._buffers.size)
        p.load(R1, FRAME, frame.RING)
        p.load(R2, FRAME, _DATA)
        p.call("ringbuf_output")
        p.jump_if(R0, "!=", 0, failed)
