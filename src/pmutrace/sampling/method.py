"""Choose the best way to get the user-space part of stacks that our privilege and the kernel allow."""

from __future__ import annotations

import resource
import time

from pmutrace.control.settings import Scope
from pmutrace.counting import host
from pmutrace.counting.contexts import takes_pmu
from pmutrace.errors import Error
from pmutrace.kernel.sample_stacks import SampleStacks
from pmutrace.sampling.pauses import Pauses
from pmutrace.sampling.plan import MAX_COPY, Plan
from pmutrace.sampling.rings import Rings
from pmutrace.stacks.recorder import StackRecorder

_LARGE_RING, _SMALL_RING = 4 << 20, 256 << 10
# Without CAP_IPC_LOCK, a user may lock RLIMIT_MEMLOCK, plus 516 KiB for each CPU. The side band takes a part.
_LOCKABLE_PER_CPU = 448 << 10
# An event with a shorter period than this, such as every page fault, can come thousands of times in a burst.
# The recorder may get no CPU during the burst, so the ring must hold all of it.
_BURSTY_PERIOD = 100
_BURST_RING, _ALL_BURST_RINGS = 64 << 20, 256 << 20
_SMALLEST_COPY, _USUAL_COPY = 8 << 10, 32 << 10
_COPIES_IN_RING = 64
_USUAL_SLEEP, _SHORT_SLEEP, _SHORTEST_SLEEP = 0.1, 0.01, 0.002  # in seconds
_START_SECONDS = 0.5


def ring_size(plans: list[Plan], cpus: int) -> int:
    """The size of each CPU's ring, for a channel that sets none."""
    with_stacks = [each for each in plans if each.is_mixed]
    if host.holds(host.CAP_IPC_LOCK):
        if any(0 < each.rate.get("sample_period", 0) < _BURSTY_PERIOD for each in with_stacks):
            return _power_of_two_within(max(min(_BURST_RING, _ALL_BURST_RINGS // cpus), 2 * _LARGE_RING))
        return 2 * _LARGE_RING if with_stacks else _LARGE_RING
    if not with_stacks:
        return _SMALL_RING
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    room = _LARGE_RING if limit == resource.RLIM_INFINITY else limit * 3 // 4 // cpus + _LOCKABLE_PER_CPU
    return _power_of_two_within(min(max(room, _SMALL_RING), _LARGE_RING))


def _power_of_two_within(limit: int) -> int:
    return 1 << (limit.bit_length() - 1)


class Method:
    """The base class does nothing. It serves samples with no stacks, or with frame-pointer stacks only."""

    capturer: object = None  # for native/samples, if BPF puts captures in the rings

    def longest_sleep(self) -> float:
        """How long the sampler may sleep now, in seconds."""
        return _USUAL_SLEEP

    def update(self, gone: set[int]) -> None:
        """Called after the rings were read. `gone` are the threads that ended a while ago."""

    def stop(self) -> None:
        """Called before the rings are read for the last time."""

    def notes(self, lost: int) -> list[str]:
        """What the summary must say."""
        return []

    def close(self) -> None:
        self.stop()


class Copies(Method):
    """The kernel copies the top of the stack into each sample. Python frames need a paused thread."""

    def __init__(
        self, scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder, why_no_bpf: str
    ) -> None:
        """`why_no_bpf` is empty if the user simply lacks the privilege."""
        self._why_no_bpf = why_no_bpf
        self._plans, self._builder = plans, stacks.builder
        self._began = time.monotonic()
        ring = min(each.size for each in rings.samples.values())
        for each in plans:
            each.use_copies(min(max(ring // _COPIES_IN_RING, _SMALLEST_COPY), _USUAL_COPY, ring // 4))
        timer = next(filter(_can_pause, plans), None) if scope.pids else None
        self._pauses = Pauses(scope, timer, rings, stacks) if timer else None

    def longest_sleep(self) -> float:
        """A new thread has no Python frames until we notice it. Most commands start Python at once."""
        if not self._pauses:
            return _USUAL_SLEEP
        is_starting = not self._pauses.has_paused and time.monotonic() < self._began + _START_SECONDS
        return _SHORTEST_SLEEP if is_starting else _SHORT_SLEEP

    def update(self, gone: set[int]) -> None:
        if self._pauses:
            self._pauses.update(gone)

    def stop(self) -> None:
        if self._pauses:
            self._pauses.release()

    def notes(self, lost: int) -> list[str]:
        notes = []
        if self._why_no_bpf:
            notes.append(f"stacks were taken without BPF: {self._why_no_bpf}")
        size = min(each.copy_size for each in self._plans)
        _, cut, _ = self._builder.counts()
        # A larger copy would lose still more samples.
        if cut and not lost and size < MAX_COPY and not (self._pauses and self._pauses.has_paused):
            notes.append(
                f"samples copy {size:,} bytes of the stack; '--call-graph dwarf,64k' cuts fewer stacks"
            )
        if lost:
            notes.append(
                "copies of stacks fill the buffer; '--call-graph dwarf,4k' or 'fp' loses fewer samples"
            )
        if count := self._builder.python_not_read():
            notes.append(
                f"{count:,} samples of Python programs lack their Python frames: without BPF, only cpu-clock "
                "or task-clock has them, for a command or -p, with no hardware counters; BPF needs root"
            )
        return notes + (self._pauses.notes(lost) if self._pauses else [])


class Captures(Method):
    """A BPF program reads the Python frames and copies the used part of the stack. No thread is paused."""

    def __init__(self, scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder) -> None:
        ring = min(each.size for each in rings.samples.values())
        self._program = SampleStacks(
            stacks, scope, min(max(each.asked_copy or ring for each in plans), ring // 4)
        )
        self.capturer = self._program.capturer
        rings.capture_with(self._program)
        self._began = time.monotonic()

    def longest_sleep(self) -> float:
        """If BPF cannot find a process's interpreter, it has no Python frames until the recorder finds it."""
        return _SHORT_SLEEP if time.monotonic() < self._began + _START_SECONDS else _USUAL_SLEEP

    def update(self, gone: set[int]) -> None:
        self._program.capturer.update()

    def notes(self, lost: int) -> list[str]:
        return self._program.capturer.notes()

    def close(self) -> None:
        self._program.close()


def choose(scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder) -> Method:
    """Call this before the rings are opened, because it changes what the plans ask of the kernel."""
    mixed = [each for each in plans if each.is_mixed]
    if not mixed:
        return Method()
    try:
        return Captures(scope, mixed, rings, stacks)
    except (Error, OSError) as error:
        return Copies(scope, mixed, rings, stacks, str(error) if may_use_bpf() else "")


def may_use_bpf() -> bool:
    return host.holds(host.CAP_SYS_ADMIN) or (host.holds(host.CAP_BPF) and host.holds(host.CAP_PERFMON))


def _can_pause(plan: Plan) -> bool:
    """A paused thread has its timer's group twice. With hardware counters, that may not fit the PMU."""
    return plan.is_timer and not plan.events[0].exclude_user and not any(map(takes_pmu, plan.counters))
