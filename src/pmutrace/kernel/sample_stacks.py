"""Give samples their stacks.

The kernel runs the program at each overflow, before it writes the sample. The program puts its capture in the
same perf ring, and native/samples joins the two.
"""

from __future__ import annotations

from functools import partial

from pmutrace.control.settings import Scope
from pmutrace.kernel import requirements
from pmutrace.kernel.bpf import objects
from pmutrace.kernel.bpf.assembler import CURRENT_CPU, R0, R1, R2, R3, R4, R5, Label, Program
from pmutrace.kernel.buffers import slot_count
from pmutrace.kernel.capture import stage
from pmutrace.kernel.capture.capturer import Capturer
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.stacks.recorder import StackRecorder

_PADDING = 4  # The kernel puts a 4-byte size before the data. Four more bytes keep our record aligned.


class SampleStacks:
    """The constructor raises Error or OSError if BPF is not available."""

    def __init__(self, stacks: StackRecorder, scope: Scope, max_copy_size: int) -> None:
        requirements.check()
        self._owner = objects.Objects()
        try:
            self._outputs = self._owner.fd_array(objects.PERF_EVENT_ARRAY, slot_count())
            self.capturer = Capturer(self._owner, stacks, scope, max_copy_size)
            programs = self._owner.fd_array(objects.PROGRAM_ARRAY, stage.STAGES)
            family = stage.Family(1, programs, 1, self._send, is_sample=True)
            self._program = self.capturer.load(family, partial(self._owner.load, objects.SAMPLE))
        except BaseException:
            self.close()
            raise

    def attach(self, event: int) -> None:
        objects.run_at_event(self._program, event)

    def set_output(self, cpu: int, event: int) -> None:
        """Send this CPU's captures to the ring of `event`.

        If a capture finds no room there, the kernel counts a loss. The program then drops the sample, so that
        it is not counted a second time.
        """
        objects.put(self._outputs, cpu, event)

    def close(self) -> None:
        self._owner.close()

    def _send(self, p: Program, failed: Label, is_optional: bool) -> None:
        p.address(R4, R2, -_PADDING)
        p.address(R5, R3, _PADDING)
        p.move(R1, ARGUMENTS)
        p.map(R2, self._outputs)
        p.move(R3, CURRENT_CPU)
        p.call("perf_event_output")
        p.jump_if(R0, "!=", 0, failed)
