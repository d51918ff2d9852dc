"""Turn what the kernel returned into a reading that says how far it can be trusted."""

from __future__ import annotations

from pmutrace.counting import host, kinds
from pmutrace.counting.kinds import COUNTED, ESTIMATED, NOT_COUNTED, PERF_EVENT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Hashable, Sequence

    from pmutrace.events.event import Event

IDLE = "the task did not run"
TOO_LOW = "may be too low: "
_NEVER_RAN = "it never got a counter on the PMU"
_SPLIT = "; split the group, or count fewer hardware events"
# The PMUs of a hybrid CPU are read one after the other, so their times do not add up exactly.
_HYBRID_SLACK_NS, _HYBRID_SLACK = 20_000, 0.001


class Sample:
    """One descriptor's count over a period of time, or the reason that there is no count."""

    __slots__ = (
        *("event", "raw", "enabled", "running", "problem"),
        *("task", "source", "user_only", "missed", "left_out"),
    )

    def __init__(
        self,
        event: Event,
        raw: int = 0,
        enabled: int = 0,
        running: int = 0,
        *,
        problem: tuple[str, str] | None = None,
        task: int | None = None,
        source: str = PERF_EVENT,
        user_only: bool = False,
        missed: int = 0,
    ) -> None:
        self.event, self.raw, self.enabled, self.running = event, raw, enabled, running
        self.problem = problem  # A status and its cause.
        self.task = task  # The thread that it follows, or None on a CPU.
        self.source, self.user_only = source, user_only
        self.missed = missed  # How many fork and exit records were lost while counting context switches.
        self.left_out = ""  # Says what the count misses, such as a CPU that went offline or came online.


class Reading:
    """One counter's result. `value` is None, never 0, where nothing was counted."""

    __slots__ = (
        *("name", "value", "status", "note", "scope", "source", "user_only"),
        *("raw", "enabled", "running", "scale", "unit", "parts"),
    )

    def __init__(self, name: str, event: Event, scope: str) -> None:
        self.name, self.scope = name, scope
        self.value: int | None = None
        self.status, self.note, self.source = NOT_COUNTED, "", PERF_EVENT
        self.user_only = False  # Kernel mode was asked for, and denied.
        self.raw: int | None = None  # As read, before any scaling for multiplexing.
        self.enabled = self.running = 0  # in ns
        self.scale, self.unit = event.scale, event.unit  # `value` times `scale` is in `unit`.
        self.parts: dict[str, Reading] = {}  # By PMU, where it is the sum over several.

    @property
    def percent_running(self) -> float:
        return 100.0 if self.running >= self.enabled else 100 * self.running / self.enabled

    def __reduce__(self) -> tuple[object, ...]:
        from pmutrace import isolation

        return isolation.new, (__name__, "Reading"), self.__getstate__()

    def __repr__(self) -> str:
        value = "" if self.value is None else f"{self.value} "
        note = f": {self.note}" if self.note else ""
        return f"<Reading {self.name!r} {value}{self.status}, of {self.scope}{note}>"


def combine(name: str, samples: Sequence[Sample], scope: str) -> Reading:
    """One reading from a counter's samples on every thread, CPU and PMU."""
    lacking = _cores_that_lack(samples)
    reading = _sum(name, [sample for sample in samples if sample.event.pmu not in lacking], scope)
    if lacking and reading.value is not None:
        reading.status = ESTIMATED
        note = f"leaves out the cores of {', '.join(lacking)}, which lack this event"
        reading.note = f"{note}; {reading.note}" if reading.note else note
    by_pmu: dict[str, list[Sample]] = {}
    for sample in samples:
        by_pmu.setdefault(sample.event.pmu, []).append(sample)
    if len(by_pmu) > 1:
        reading.parts = {pmu: _sum(part[0].event.name, part, scope) for pmu, part in by_pmu.items()}
    return reading


def _cores_that_lack(samples: Sequence[Sample]) -> list[str]:
    """The PMUs of a hybrid CPU that do not have an event which another kind of core has."""
    refused = [s.event for s in samples if s.problem and s.problem[0] == kinds.UNSUPPORTED]
    lacking = sorted({event.pmu for event in refused if event.cpus is not None and not event.uncore})
    return lacking if any(sample.event.pmu not in lacking for sample in samples) else []


def _sum(name: str, samples: Sequence[Sample], scope: str) -> Reading:
    event = samples[0].event
    reading = Reading(name, event, scope)
    for sample in samples:
        if sample.problem:
            reading.status, reading.note = sample.problem
            # The kernel breaks up the groups of a CPU that goes offline, so that reading them fails.
            if sample.left_out and reading.status == NOT_COUNTED:
                reading.note = sample.left_out
            return reading
    # The longest text names all of the CPUs.
    left_out = max((sample.left_out for sample in samples), key=len)
    reading.source = samples[0].source
    reading.user_only = any(sample.user_only for sample in samples)
    shares, some_cores = _shares(samples)
    reading.raw, reading.enabled, reading.running = (sum(column) for column in zip(*shares, strict=True))
    if reading.enabled and not reading.running:
        reading.note = _NEVER_RAN + _SPLIT
        if some_cores:
            reading.note = f"the task never ran on its kind of core, or {reading.note}"
        return reading
    if not (reading.enabled or reading.raw or event.tool):
        reading.note = left_out or IDLE
        return reading
    notes = []
    reading.value, reading.status = reading.raw, COUNTED
    if any(running < enabled for _, enabled, running in shares):
        reading.status = ESTIMATED
        share = f"{reading.percent_running:.1f}% of the time"
        if some_cores:
            # Time on the other cores looks the same as time lost to multiplexing, but must not be scaled for.
            notes.append(f"counted on one kind of core alone, for {share}, and not scaled")
        else:
            reading.value = _scaled(shares)
            notes.append(f"multiplexed: counted for {share}, and scaled")
    if reading.source != PERF_EVENT:
        notes.append(f"from {reading.source}, as the counter itself needs kernel mode")
    if missed := sum(sample.missed for sample in samples):
        # Each lost record is guessed to be half an exit, and each exit changes the count by half a switch.
        reading.status = ESTIMATED
        notes.append(
            f"exact to within {missed // 4 + 1}, as tasks began and ended faster than their records were read"
        )
    if reading.user_only and kinds.is_clock(event):
        notes.append("kernel mode is denied, but a clock still includes the time in it")
    elif reading.user_only:
        notes.append("user mode only, as kernel mode is denied ('pmutrace doctor' has the remedy)")
    if event.uncore and samples[0].task is None and scope != "cpus":
        notes.append("for the whole machine, as its PMU cannot count one task")
    if left_out:
        reading.status = ESTIMATED
        notes.append(TOO_LOW + left_out)
    reading.note = "; ".join(notes)
    return reading


def _shares(samples: Sequence[Sample]) -> tuple[list[tuple[int, int, int]], bool]:
    """Group the samples into the parts that are scaled separately.

    Returns the raw count, the time enabled and the time running of each part, and whether some cores are not
    counted. A task's counters on the PMUs of a hybrid CPU form one part, since only one of them can run at a
    time.
    """
    together: dict[Hashable, list[Sample]] = {}
    for index, sample in enumerate(samples):
        follows_cores = sample.task is not None and sample.event.cpus is not None
        together.setdefault((sample.task,) if follows_cores else index, []).append(sample)
    shares, some_cores = [], False
    for key, group in together.items():
        enabled, running = min(s.enabled for s in group), sum(s.running for s in group)
        if len(group) > 1 and running and enabled - running <= _HYBRID_SLACK_NS + _HYBRID_SLACK * enabled:
            running = enabled
        elif isinstance(key, tuple) and running < enabled:
            covered = {cpu for sample in group for cpu in sample.event.cpus or ()}
            some_cores |= not covered.issuperset(host.online_cpus())
        shares.append((sum(s.raw for s in group), max(enabled, 0), max(min(running, enabled), 0)))
    return shares, some_cores


def _scaled(shares: list[tuple[int, int, int]]) -> int:
    if any(enabled and not running for _, enabled, running in shares):
        # A part that never ran has no rate of its own, so scale the total instead.
        raw, enabled, running = (sum(column) for column in zip(*shares, strict=True))
        shares = [(raw, enabled, running)]
    return sum(
        (raw * enabled + running // 2) // running if running else raw for raw, enabled, running in shares
    )
