"""The rows that `stat` prints: readings by counter and place, with the usual ratios."""

from __future__ import annotations

from pmutrace.counting import counterset, kinds, readings
from pmutrace.counting.readings import Reading, Sample
from pmutrace.events.event import HARDWARE, HW_CACHE, PMU_TYPE_SHIFT
from pmutrace.events.modifiers import appended

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.counting.counterset import Samples
    from pmutrace.counting.places import Places
    from pmutrace.counting.targets import Target
    from pmutrace.events.event import Event

_CYCLES, _INSTRUCTIONS, _REFERENCES, _MISSES, _BRANCHES, _BRANCH_MISSES, _, _FRONTEND, _BACKEND = range(9)
# For each generic hardware event with a ratio: its divisor, a factor, and the unit.
_RATIOS = {
    _INSTRUCTIONS: (_CYCLES, 1, "insn per cycle"),
    _MISSES: (_REFERENCES, 100, "of all cache refs"),
    _BRANCH_MISSES: (_BRANCHES, 100, "of all branches"),
    _FRONTEND: (_CYCLES, 100, "frontend cycles idle"),
    _BACKEND: (_CYCLES, 100, "backend cycles idle"),
}
_CACHES = ("L1-dcache", "L1-icache", "LL-cache", "dTLB cache", "iTLB cache", "branch", "node")
_CACHE_MISS = 1 << 16
_RATES = ((1e9, "G/sec"), (1e6, "M/sec"), (1e3, "K/sec"), (0, "/sec"))


class Times:
    """How long a run or an interval took, in ns. Only a whole command has CPU times."""

    __slots__ = ("duration_time", "system_time", "user_time")

    def __init__(self, elapsed: int, user: int | None = None, system: int | None = None) -> None:
        self.duration_time, self.user_time, self.system_time = elapsed, user, system


class Row:
    __slots__ = (
        "cgroup",
        "cpus",
        "event",
        "is_percent",
        "ratio",
        "ratio_unit",
        "reading",
        "spread",
        "target",
    )

    def __init__(self, event: Event, reading: Reading, target: Target | None) -> None:
        self.event, self.reading, self.target = event, reading, target
        self.cgroup: str | None = None  # None if no row has a cgroup, and "" if only other rows have one.
        self.cpus: int | None = None  # How many it adds up, in the row of a core, a socket and so on.
        self.spread: float | None = None  # Over repeats: the standard error of the mean, in percent.
        self.ratio: float | None = None
        self.ratio_unit, self.is_percent = "", False

    @property
    def name(self) -> str:
        """The event's name, with the modifiers that it was really counted with."""
        name, letters = self.reading.name, self.event.modifiers
        if not self.reading.user_only:
            return name
        if self.event.named or not (letters and name.endswith((f":{letters}", f"/{letters}"))):
            return appended(name, "u")
        return name.removesuffix(letters) + "".join(c for c in letters if c not in "ukh") + "u"


class MetricRow:
    """A metric's value for one CPU or thread, or for all. `status` and `note` are as in `Reading`."""

    __slots__ = ("cgroup", "cpus", "name", "note", "percent_running", "status", "target", "unit", "value")

    def __init__(self, name: str, unit: str, target: Target | None) -> None:
        self.name, self.unit, self.target = name, unit, target
        self.cgroup: str | None = None
        self.cpus: int | None = None
        self.value: float | None = None
        self.status, self.note = kinds.NOT_COUNTED, ""
        self.percent_running = 100.0  # The lowest among its inputs.


def build(
    events: list[Event],
    samples: Samples,
    times: Times,
    scope: str,
    *,
    per_target: bool,
    per_pmu: bool,
    summed: Places | None = None,
) -> list[Row]:
    """Make the rows. With `per_target` each target has its own, unless `summed` groups the targets."""
    by_event: dict[int, list[tuple[Target, Sample]]] = {}
    for (index, target), sample in samples.items():
        by_event.setdefault(index, []).append((target, sample))
    counters = kinds.by_counter(events)
    # An event with no target, such as duration_time, is shown on the first one, as in perf.
    first = next((target for _, target in samples), None) if per_target else None
    rows = []

    def shown_at(event: Event, target: Target) -> Sequence[Target | None]:
        return summed.of(event, target) if summed else [target if per_target else None]

    for indices in [[index] for counter in counters for index in counter] if per_pmu else counters:
        event = events[indices[0]]
        name = event.name if per_pmu or (len(indices) == 1 and event.group is not None) else event.label
        places: dict[tuple[int, int], tuple[Target | None, list[Sample]]] = {}
        cpus: dict[tuple[int, int], set[int]] = {}
        for target, sample in (pair for index in indices for pair in by_event.get(index, ())):
            for shown in shown_at(event, target):
                key = (shown.cpu, shown.tid) if shown else (0, 0)
                places.setdefault(key, (shown, []))[1].append(sample)
                cpus.setdefault(key, set()).add(target.cpu)
        if not places:
            sample = _tool(event, times) if event.tool else counterset.unopened_sample(event)
            places[0, 0] = first and shown_at(event, first)[0], [sample]
        for key in sorted(places):
            shown, found = places[key]
            rows.append(Row(event, readings.combine(name, found, scope), shown))
            if summed and summed.shows_cpu_count():
                rows[-1].cpus = len(cpus.get(key, ())) or int(bool(event.tool))
    return rows


def unscale(rows: list[Row]) -> None:
    """Show each multiplexed count as it was read."""
    for reading in (row.reading for row in rows):
        if "multiplexed: " in reading.note:
            reading.value = reading.raw
            reading.note = reading.note.replace("multiplexed: ", "").replace("and scaled", "and not scaled")


def mean_and_spread(values: list[int]) -> tuple[float, float]:
    """The mean, and its standard error."""
    mean = sum(values) / len(values)
    if len(values) < 2:
        return mean, 0.0
    return mean, (sum((value - mean) ** 2 for value in values) / (len(values) - 1) / len(values)) ** 0.5


def average(runs: list[list[Row]]) -> list[Row]:
    """Each row's mean over the runs that counted it."""
    repeats: dict[tuple[object, ...], list[Row]] = {}
    for run in runs:
        for row in run:
            place = row.target and (row.target.cpu, row.target.tid)
            repeats.setdefault((row.event.origin, row.reading.name, place), []).append(row)
    return [_average(rows, len(runs)) for rows in repeats.values()]


def _average(rows: list[Row], runs: int) -> Row:
    counted = [row for row in rows if row.reading.value is not None]
    if counted:
        counted += [row for row in rows if row.reading.note == readings.IDLE]  # Each adds a true 0.
    result = next((row for row in counted if row.reading.status == kinds.ESTIMATED), (counted or rows)[0])
    result.spread = 0.0
    if counted:
        reading = result.reading
        mean, error = mean_and_spread([row.reading.value or 0 for row in counted])
        result.spread = 100 * error / mean if mean else 0.0
        for name in ("value", "raw", "enabled", "running"):
            total = sum(getattr(row.reading, name) or 0 for row in counted)
            setattr(reading, name, (total + len(counted) // 2) // len(counted))
        if len(counted) < runs:
            reading.status = kinds.ESTIMATED
            reading.note = f"counted in only {len(counted)} of {runs} runs; {reading.note}".rstrip("; ")
    return result


def add_ratios(rows: list[Row], elapsed: float) -> None:
    """Add the usual ratios. A ratio needs both counts, from the same modes and the same CPU or thread."""
    counted = [row for row in rows if row.reading.value is not None]
    values = {_key(row, row.event.config): row.reading.value for row in reversed(counted)}
    clocks = {
        (row.target, row.cgroup): row.reading.value for row in reversed(counted) if kinds.is_clock(row.event)
    }
    for row in counted:
        event, value, clock = row.event, row.reading.value or 0, clocks.get((row.target, row.cgroup))
        generic = event.config & (1 << PMU_TYPE_SHIFT) - 1
        below, factor, unit = None, 1.0, ""
        if kinds.is_clock(event):
            below, unit = elapsed, "CPUs utilized"
        elif event.type == HARDWARE and generic == _CYCLES:
            below, unit = clock, "GHz"
        elif event.type == HARDWARE and generic in _RATIOS:
            other, factor, unit = _RATIOS[generic]
            below = values.get(_key(row, event.config - generic + other))
        elif event.type == HW_CACHE and generic & _CACHE_MISS and generic & 0xFF < len(_CACHES):
            below, factor = values.get(_key(row, event.config - _CACHE_MISS)), 100
            unit = f"of all {_CACHES[generic & 0xFF]} accesses"
        elif clock and not (event.tool or event.snapshot) and event.scale == 1:
            least, unit = next(rate for rate in _RATES if value * 1e9 / clock >= rate[0])
            below, factor = clock, 1e9 / (least or 1)
        if below:
            row.ratio, row.ratio_unit, row.is_percent = factor * value / below, unit, factor == 100


def _key(row: Row, config: int) -> tuple[object, ...]:
    event = row.event
    modes = event.exclude_user, event.exclude_kernel or row.reading.user_only, event.exclude_host
    return row.target, row.cgroup, event.type, config, modes, len(row.reading.parts)


def _tool(event: Event, times: Times) -> Sample:
    if event.pmu == "python":
        from pmutrace.events.gauges import ONLY_INSIDE

        return Sample(event, problem=(kinds.UNSUPPORTED, ONLY_INSIDE))
    value = getattr(times, event.tool or "")
    if value is None:
        return Sample(
            event, problem=(kinds.NOT_COUNTED, "it is known only for a whole command, once that ends")
        )
    return Sample(event, value, times.duration_time, times.duration_time)
