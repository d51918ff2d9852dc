"""Turn the name of a metric, or a formula, into a metric of one machine."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import generic, groups, identity
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import resolve_on
from pmutrace.events.vendor import Definition
from pmutrace.metrics import constants, language
from pmutrace.metrics.definitions import TOPDOWN_GROUPS, Definitions
from pmutrace.metrics.formula import ABSENT, INPUT, NUMBER, Formula
from pmutrace.syntax import specs
from pmutrace.system.sysfs import read

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from os import PathLike

    from pmutrace.events.event import Event

_OPERATORS = frozenset("+*/%()<>|&^#")


class Metric:
    """A formula with the events that it needs.

    `inputs` maps each counter's identity to its events, and `specs` maps it to a spec. If this machine cannot
    compute the metric at all, `problem` says why.
    """

    def __init__(self, definition: Definition, name: str) -> None:
        self.definition, self.name, self.unit = definition, name, definition.unit
        self.formula = Formula([(ABSENT, "")])
        self.inputs: dict[str, list[Event]] = {}
        self.specs: dict[str, str] = {}
        self.events: list[Event] = []
        self.problem = ""
        self._owners: list[str] = []

    def evaluate(self, counts: Iterable[float | None]) -> float | None:
        """The value, in `unit`, for a count of each of `events`. None if one is None or a divisor is 0."""
        given = list(counts)
        if len(given) != len(self.events):
            raise Error(
                f"{self.name!r} takes {len(self.events)} counts, one for each event, not {len(given)}"
            )
        sums = dict.fromkeys(self.inputs, 0.0)
        for owner, count in zip(self._owners, given, strict=True):
            if count is None:
                return None
            sums[owner] += count
        return self.formula.evaluate(sums)

    def arrange(self, is_grouped: bool) -> None:
        """Fill `events`, each with its leader. A core PMU's events share a group, and others count alone."""
        together: dict[object, list[tuple[str, Event]]] = {}
        for origin, (key, events) in enumerate(self.inputs.items()):
            for event in events:
                event.origin = origin
                is_topdown = groups.is_slots(event) or groups.needs_slots(event)
                joins = is_topdown or (is_grouped and groups.is_of_core(event))
                together.setdefault(event.pmu if joins else id(event), []).append((key, event))
        for members in together.values():
            leader = len(self.events)
            for key, event in members:
                event.leader = leader
                self.events.append(event)
                self._owners.append(key)

    def __repr__(self) -> str:
        return f"<Metric {self.name!r} of {', '.join(self.specs.values()) or 'no events'}>"


def metric(name: str, sysfs: str | PathLike[str] | None = None, cpuid: str | None = None) -> Metric:
    """The metric with that name, or with that formula in perf's language.

    `sysfs` and `cpuid` are as for `resolve`. Raises `pmutrace.Error`.
    """
    if not isinstance(name, str):
        raise Error(f"a metric is a name or a formula, such as 'instructions / cycles', not {name!r}")
    return Resolver(Machine(sysfs, cpuid)).one(name)


class Resolver:
    """Makes the metrics of one machine.

    `cpus` are those of -a or -C, and are empty when tasks are counted.
    """

    def __init__(self, machine: Machine, cpus: Sequence[int] = ()) -> None:
        self.machine, self.cpus = machine, cpus
        self.definitions = Definitions(machine)
        self._resolved: dict[str, list[Event] | Error] = {}

    def one(self, text: str) -> Metric:
        text = text.strip()
        if not self.definitions.named(text) and (members := self.definitions.in_group(text)):
            names = ", ".join(dict.fromkeys(definition.name for definition in members))
            raise Error(f"{text!r} is a group of metrics; choose one of {names}")
        return self._chosen(text)[0]

    def many(self, texts: Iterable[str]) -> list[Metric]:
        """The metrics of lists of names, groups and formulas. Only a group's member can have a `problem`."""
        found = (m for text in texts for item in language.split(text) for m in self._chosen(item))
        return list({each.name: each for each in found}.values())

    def topdown(self) -> str:
        """The name of the group that has the first level of the top-down method."""
        for group in TOPDOWN_GROUPS:
            if self.definitions.in_group(group):
                return group
        cpu = self.machine.cpuid_of(None) or "unknown"
        raise Error(
            f"no top-down metrics are known for this CPU ({cpu}); 'pmutrace list metric' shows others"
        )

    def build(self, definition: Definition) -> Metric:
        """Make the metric. Only bad syntax raises Error. Any other cause is stored in its `problem`."""
        is_one_kind = self.machine.is_hybrid and definition.pmu in [pmu.name for pmu in self.machine.cores]
        pmu = definition.pmu if is_one_kind else ""
        result = Metric(definition, f"{pmu}/{definition.name}/" if pmu else definition.name)
        names = _Names(self, pmu, definition)
        value = language.add(definition.formula, names)
        if definition.scale:
            value = names.builder.add("*", value, names.builder.add(NUMBER, float(definition.scale)))
        formula = names.builder.finish(value)
        try:
            if formula.problem:
                raise Error(formula.problem)
            self._bind(result, formula, pmu)
        except Error as error:
            result.inputs, result.specs, result.problem = {}, {}, str(error)
        result.arrange(all(map(self._allows_group, names.constraints)))
        return result

    def events(self, spec: str, pmu: str) -> list[Event]:
        """A counter's events. With `pmu`, those of other kinds of core are left out."""
        if spec not in self._resolved:
            try:
                self._resolved[spec] = resolve_on(self.machine, spec)
            except Error as error:
                self._resolved[spec] = error
        if isinstance(found := self._resolved[spec], Error):
            raise found
        own = [event for event in found if event.pmu == pmu]
        return [event.replace() for event in own or found]

    def _chosen(self, text: str) -> list[Metric]:
        if not text:
            raise Error("a metric's name is empty; 'pmutrace list metric' shows the names")
        named = self.definitions.named(text)
        if not named and (members := self.definitions.in_group(text)):
            return [self.build(definition) for definition in members]
        found = [self.build(definition) for definition in named or [Definition(text, text)]]
        if usable := [each for each in found if not each.problem]:
            return usable
        if named or not _OPERATORS.isdisjoint(text):
            raise Error(f"cannot compute the metric {text!r}: {found[0].problem}")
        known = [*(definition.name for definition in self.definitions.all()), *self.definitions.groups()]
        hint = did_you_mean(text, known) or "'pmutrace list metric' shows those of this CPU"
        raise Error(f"unknown metric {text!r}: {hint}")

    def _bind(self, result: Metric, formula: Formula, pmu: str) -> None:
        counters = {spec: self.events(spec, pmu) for spec in formula.inputs}
        for spec, events in counters.items():
            if len({event.origin for event in events}) > 1 or len({event.label for event in events}) > 1:
                raise Error(f"{spec!r} names several events, and a formula needs one at each place")
            if "R" in events[0].modifiers:
                raise Error(f"{spec!r} is a retirement latency, which only sampling can give")
        keys = {spec: identity.of(events) for spec, events in counters.items()}
        if topdown := next(
            (e for events in counters.values() for e in events if groups.needs_slots(e)), None
        ):
            slots = groups.slots_spec(topdown)
            counters = {slots: self.events(slots, pmu)} | counters
        # Top-down events go first, since they cannot leave a group that turns out too large.
        for spec, events in sorted(counters.items(), key=lambda item: groups.rank(item[1][0])):
            if (key := identity.of(events)) not in result.inputs:
                is_narrowed = len(events) < len(self.events(spec, ""))
                result.inputs[key], result.specs[key] = events, events[0].name if is_narrowed else spec
                for event in events:
                    event.warnings.clear()
                    event.label = result.specs[key]
        result.formula = formula.renamed(keys)

    def _allows_group(self, constraint: str) -> bool:
        if constraint in ("NO_GROUP_EVENTS_NMI", "NO_NMI_WATCHDOG"):
            return not self.machine.is_local or read("/proc/sys/kernel/nmi_watchdog") != "1"
        if constraint.endswith("_SMT"):
            return not constants.value("smt_on", self.machine, (), "")
        return constraint != "NO_GROUP_EVENTS"


class _Names(language.Names):
    """Looks up each name as another metric, or else as an event."""

    def __init__(self, resolver: Resolver, pmu: str, definition: Definition) -> None:
        super().__init__()
        self._resolver, self._pmu = resolver, pmu
        self._open = [definition]
        self._done: dict[Definition, int] = {}
        self.constraints = {definition.constraint}

    def knows(self, name: str) -> bool:
        return bool(self._resolver.definitions.named(name) or self._count_sources(name))

    def value(self, name: str) -> int:
        found = self._resolver.definitions.named(name)
        other = next((d for d in found if d.pmu == self._pmu), found[0] if found else None)
        if other in self._open and not self._count_sources(name):
            raise Error(f"the metric {name!r} is defined by itself")
        if other is None or other in self._open:
            return self._event(name)
        if other not in self._done:
            self._open.append(other)
            # As in perf, the other metric's scale is not applied, so a percentage is a fraction here.
            self._done[other] = language.add(other.formula, self)
            self._open.pop()
        return self._done[other]

    def constant(self, name: str) -> int:
        value = constants.value(name, self._resolver.machine, self._resolver.cpus, self._pmu)
        if value is None:
            return self.builder.add(ABSENT, f"the constant #{name} is not known on this machine")
        return self.builder.add(NUMBER, float(value))

    def answer(self, question: str, name: str) -> int:
        machine = self._resolver.machine
        if question == "strcmp_cpuid_str":
            cpuid = machine.cpuid_of(machine.pmus.get(self._pmu))
            return self.builder.add(NUMBER, float(constants.is_cpu(name, cpuid)))
        sources = self._count_sources(name)
        if question == "has_event":
            return self.builder.add(NUMBER, float(sources > 0))
        return self.builder.add(NUMBER, float(sources)) if sources else self._event(name)

    def _event(self, name: str) -> int:
        count = self.builder.add(INPUT, name)
        if name.lower() in ("duration_time", "user_time", "system_time"):
            return self.builder.add("/", count, self.builder.add(NUMBER, 1e9))  # Formulas take seconds.
        return count

    def _count_sources(self, name: str) -> int:
        # Rule out unknown names first. A failed `resolve` is slow, since it searches for suggestions.
        word = identity.split(name)[0]
        is_plain = "/" not in word and ":" not in word and word.lower() not in generic.TOOLS
        is_raw = word.startswith("r") and specs.is_hex(word[1:])
        if is_plain and not (is_raw or generic.loose(word) or self._resolver.machine.pmus_with(word)):
            return 0
        try:
            return len(self._resolver.events(name, self._pmu))
        except Error:
            return 0
