"""The events that `stat` counts, with the filters, cgroups and metrics that its options give them."""

from __future__ import annotations

from pmutrace.cli import warn
from pmutrace.counting import host, kinds
from pmutrace.errors import Error
from pmutrace.events.event import TRACEPOINT
from pmutrace.events.resolver import for_counting, resolve

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace

    from pmutrace.events.event import Event
    from pmutrace.metrics.schedule import Schedule

_DEFAULT = "context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses"
_DETAILED = (
    "L1-dcache-loads,L1-dcache-load-misses,LLC-loads,LLC-load-misses",
    "L1-icache-loads,L1-icache-load-misses,dTLB-loads,dTLB-load-misses,iTLB-loads,iTLB-load-misses",
    "L1-dcache-prefetches,L1-dcache-prefetch-misses",
)


class Selection:
    """The events that the options select.

    `cpus` are the CPUs of -a or -C, and are empty when tasks are counted. The keys of `filters` and `cgroups`
    are values of `Event.origin`.
    """

    def __init__(self, args: Namespace, cpus: list[int]) -> None:
        self.events: list[Event] = []
        self.filters: dict[int, str] = {}
        self.cgroups: dict[int, str] = {}
        self.schedules: list[tuple[str, Schedule]] = []  # Each with its cgroup.
        self._args, self._cpus = args, cpus
        if args.null:
            return
        each_cgroup = [""]
        if args.for_each_cgroup is not None:
            from pmutrace.counting import cgroups

            each_cgroup = cgroups.matching(args.for_each_cgroup)
        for cgroup in each_cgroup:
            self._add_all(cgroup)
        for message in dict.fromkeys(message for event in self.events for message in event.warnings):
            warn(message)
        if args.all_user or args.all_kernel:
            for event in self.events:
                event.exclude_user, event.exclude_kernel = int(args.all_kernel), int(args.all_user)

    def _add_all(self, cgroup: str) -> None:
        args, first = self._args, len(self.events)
        wants_metrics = args.metrics or args.topdown
        if not (args.event or wants_metrics):
            self._add(f"{'cpu' if self._cpus else 'task'}-clock,{_DEFAULT}")
        ends = [first]  # ends[n] is the length of `events` after the first n -e options.
        for spec in args.event:
            self._add(spec)
            ends.append(len(self.events))
        for count, text in args.filter:
            self._filter(self.events[ends[max(count - 1, 0)] : ends[count]], text)
        self._assign_cgroups(ends)
        for spec in _DETAILED[: args.detailed]:
            self._add(spec)
        if args.group:
            _join(self.events, first)
        self.events[:] = for_counting(self.events)
        if wants_metrics:
            from pmutrace.cli import stat_metrics

            cpus = [] if args.per else self._cpus
            self.schedules += [(cgroup, each) for each in stat_metrics.schedules(args, cpus, self.events)]
        if cgroup:
            self.cgroups |= {event.origin: cgroup for event in self.events[first:]}
        for event in self.events:
            if self.cgroups.get(event.origin) != self.cgroups.get(self.events[event.leader].origin):
                raise Error(f"{event.label!r} and its group's leader must have the same cgroup")

    def _add(self, spec: str) -> None:
        first, origin = len(self.events), max((event.origin + 1 for event in self.events), default=0)
        found = kinds.bind_members(_resolved(spec))
        for event in _of_cores(found, self._args.cputype) if self._args.cputype else found:
            event.leader += first
            event.origin += origin
            self.events.append(event)

    def _filter(self, events: list[Event], text: str) -> None:
        if not events or any(event.type != TRACEPOINT for event in events):
            raise Error("--filter must follow an -e that names only tracepoints")
        for origin in {event.origin for event in events}:
            earlier = self.filters.get(origin)
            self.filters[origin] = f"({earlier}) && ({text})" if earlier else text

    def _assign_cgroups(self, ends: list[int]) -> None:
        """Apply -G: the first name goes to the first event, and so on.

        A single name goes to all events before it.
        """
        names: list[str] = []
        for count, text in self._args.cgroup:
            origins = list(dict.fromkeys(event.origin for event in self.events[: ends[count]]))
            names += map(str.strip, text.split(","))
            if not origins or any(names[len(origins) :]):
                raise Error("-G names a cgroup for each event before it: put it after -e")
            pairs = zip(origins, names * len(origins) if len(names) == 1 else names, strict=False)
            self.cgroups |= {origin: name for origin, name in pairs if name}


def _resolved(spec: str) -> list[Event]:
    try:
        return resolve(spec)
    except Error as error:
        from pmutrace.metrics.mistakes import is_metric

        if name := next(filter(is_metric, map(str.strip, spec.split(","))), ""):
            raise Error(f"{error}\n  {name!r} names a metric or a group of them: use -M") from None
        raise


def _of_cores(events: list[Event], cputype: str) -> list[Event]:
    """For --cputype, remove the events that belong to a hybrid CPU's other kinds of core."""
    cores = host.core_pmus()
    others = [pmu for pmu in cores if cputype.strip() not in (pmu, pmu.removeprefix("cpu_"))]
    if others == cores:
        raise Error(f"--cputype: there are no cores of type {cputype!r}; here: {', '.join(cores) or 'none'}")
    kept: list[Event] = []
    leaders: dict[int, int] = {}
    for event in events:
        if event.pmu not in others and events[event.leader].pmu not in others:
            kept.append(event.replace(leader=leaders.setdefault(event.leader, len(kept))))
    return kept


def _join(events: list[Event], first: int) -> None:
    """Make one group of the events from `first` on, or one for each PMU that has CPUs of its own."""
    leaders: dict[str, int] = {}
    for index, event in enumerate(events[first:], first):
        if not event.tool:
            event.leader, event.group = leaders.setdefault(event.pmu if event.cpus else "", index), ""
