"""Choose how samples get the user side of their stacks: the best way that privilege and the kernel allow."""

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

# Without CAP_IPC_LOCK a user may lock 516 KiB for each CPU, which the side band shares, and RLIMIT_MEMLOCK.
_LARGE_RING, _SMALL_RING = 4 << 20, 256 << 10
_ALLOWED = 448 << 10
# Page faults come in bursts of thousands, and the recorder may not get a CPU meanwhile.
_BURSTY_PERIOD, _BURST_RING, _BURST_TOTAL = 100, 64 << 20, 256 << 20
_SMALLEST_COPY, _USUAL_COPY = 8 << 10, 32 << 10
_COPIES_IN_RING = 64
_ROUND_SECONDS, _QUICK_SECONDS, _QUICKEST_SECONDS = 0.1, 0.01, 0.002
_START_SECONDS = 0.5


def ring_size(plans: list[Plan], cpus: int) -> int:
    """For a channel that names none."""
    has_stacks = any(each.is_mixed for each in plans)
    if host.holds(host.CAP_IPC_LOCK):
        if any(each.is_mixed and 0 < each.rate.get("sample_period", 0) < _BURSTY_PERIOD for each in plans):
            return 1 << max(min(_BURST_RING, _BURST_TOTAL // cpus), 2 * _LARGE_RING).bit_length() - 1
        return _LARGE_RING * (2 if has_stacks else 1)
    if not has_stacks:
        return _SMALL_RING
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    room = _LARGE_RING if limit == resource.RLIM_INFINITY else limit * 3 // 4 // cpus + _ALLOWED
    return 1 << min(max(room, _SMALL_RING), _LARGE_RING).bit_length() - 1


class Method:
    """For samples that have no stacks, or only those that the kernel follows by frame pointers."""

    capturer: object = None  # for native/samples, if BPF puts captures in the rings

    def patience(self) -> float:
        """How long the sampler may sleep now, in seconds."""
        return _ROUND_SECONDS

    def update(self, gone: set[int]) -> None:
        """The rings have just been read. `gone` are threads that ended a while ago."""

    def stop(self) -> None:
        """The rings will be read once more."""

    def notes(self, lost: int) -> list[str]:
        """What the summary must say."""
        return []

    def close(self) -> None:
        self.stop()


class Copies(Method):
    """The kernel copies the top of the stack into each sample. Python frames are read from outside."""

    def __init__(
        self, scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder, obstacle: str
    ) -> None:
        """`obstacle` is what kept a privileged user from BPF."""
        self._obstacle = obstacle
        ring = min(each.size for each in rings.samples.values())
        timer = next(filter(_can_pause, plans), None) if scope.pids else None
        self._pauses = Pauses(scope, timer, rings, stacks)
        self._plans, self._builder = plans, stacks.builder
        self._has_timer = bool(timer)
        self._began = time.monotonic()
        for each in plans:
            each.use_copies(min(max(ring // _COPIES_IN_RING, _SMALLEST_COPY), _USUAL_COPY, ring // 4))
            each.on_copy = self._pauses.on_other
        if timer:
            timer.pauser, timer.on_copy = self._pauses.pauser, self._pauses.on_timer

    def patience(self) -> float:
        """A new thread has no Python frames until it is noticed. Most commands start their Python at once."""
        if not self._has_timer:
            return _ROUND_SECONDS
        is_starting = not self._pauses.has_paused and time.monotonic() < self._began + _START_SECONDS
        return _QUICKEST_SECONDS if is_starting else _QUICK_SECONDS

    def update(self, gone: set[int]) -> None:
        self._pauses.update(gone)

    def stop(self) -> None:
        self._pauses.release()

    def notes(self, lost: int) -> list[str]:
        pauses = self._pauses
        size = min(each.copy_size for each in self._plans)
        conditions = {
            f"stacks were taken without BPF: {self._obstacle}": self._obstacle,
            f"samples copy {size:,} bytes of the stack; '--call-graph dwarf,64k' cuts fewer stacks": (
                size < MAX_COPY and self._builder.counts()[1] and not pauses.has_paused
            ),
            "copies of stacks fill the buffer; '--call-graph dwarf,4k' or 'fp' loses fewer samples": lost,
            "without BPF, each sample paused its Python thread, with a context switch": pauses.has_paused,
            f"{pauses.missed:,} samples lack their Python frames: the thread was new, was in the kernel, "
            "or could not be paused": pauses.missed,
            f"{pauses.not_timed:,} samples of Python programs lack their Python frames: without BPF, only "
            "cpu-clock or task-clock has them, for a command or -p, with no hardware counters; "
            "BPF needs root": pauses.not_timed,
            "a set-user-id program got no privilege, as a paused thread started it; "
            "'--call-graph fp' pauses nothing": pauses.pauser and pauses.pauser.has_denied_privilege(),
            "the count of lost samples is an upper bound, as a paused thread has two timers": (
                lost and pauses.has_paused
            ),
        }
        causes = [f"Python frames are missing: {cause}" for cause in pauses.causes()]
        return [note for note, holds in conditions.items() if holds] + causes


class Captures(Method):
    """A BPF program takes the Python frames and the used part of the stack, and stops no thread."""

    def __init__(self, scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder) -> None:
        ring = min(each.size for each in rings.samples.values())
        self._program = SampleStacks(
            stacks, scope, min(max(each.asked_copy or ring for each in plans), ring // 4)
        )
        self.capturer = self._program.capturer
        rings.capture_with(self._program)
        self._began = time.monotonic()

    def patience(self) -> float:
        """An interpreter that BPF cannot find has no Python frames until it is noticed here."""
        return _QUICK_SECONDS if time.monotonic() < self._began + _START_SECONDS else _ROUND_SECONDS

    def update(self, gone: set[int]) -> None:
        self._program.capturer.update()

    def notes(self, lost: int) -> list[str]:
        return self._program.capturer.notes()

    def close(self) -> None:
        self._program.close()


def choose(scope: Scope, plans: list[Plan], rings: Rings, stacks: StackRecorder) -> Method:
    """Call it before the rings are opened, as it settles what the plans ask of the kernel."""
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
    """A followed thread has its timer's group twice, and the PMU may have no room for that."""
    return plan.is_timer and not plan.events[0].exclude_user and not any(map(takes_pmu, plan.counters))
