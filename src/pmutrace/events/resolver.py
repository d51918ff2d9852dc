"""Turn an event spec into events, without opening any."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.events import builtin, generic, modifiers
from pmutrace.events.event import HW_CACHE, RAW, Event
from pmutrace.events.groups import arrange, lead_by_slots, needs_slots
from pmutrace.events.machine import Machine
from pmutrace.syntax import specs
from pmutrace.syntax.specs import Group, Selector, Span
from pmutrace.system.sysfs import Damaged

TYPE_CHECKING = False
if TYPE_CHECKING:
    from os import PathLike

MAX_EVENTS = 4096


def resolve(spec: str, sysfs: str | PathLike[str] | None = None, cpuid: str | None = None) -> list[Event]:
    """The events that a string in perf's `-e` language stands for.

    `sysfs` is a copy of another machine's /sys, and `cpuid` picks the table of vendor names, as in
    "GenuineIntel-6-8F-8". With `sysfs` and no `cpuid`, no table applies. Raises `pmutrace.Error`.
    """
    return resolve_on(Machine(sysfs, cpuid), spec)


def resolve_on(machine: Machine, spec: str) -> list[Event]:
    try:
        return _resolve(machine, spec)
    except Error:
        if isinstance(spec, str) and "." in spec and len(spec) <= specs.MAX_BYTES:
            from pmutrace.events import intel

            if (respelt := intel.respelt(spec)) != spec:
                raise Error(
                    f"{spec!r} is spelt as in Intel's files; perf's spelling is {respelt!r}"
                ) from None
        if isinstance(spec, str) and spec.count("/") < 2:
            from pmutrace.events import gauges

            if gauge := gauges.resembled_by(spec):
                raise Error(f"unknown event {spec!r}: did you mean the gauge {gauge!r}?") from None
        raise


def for_counting(events: list[Event]) -> list[Event]:
    """Add the group leaders that the hardware needs. `resolve` does not add them."""
    return lead_by_slots(events, resolve) if any(map(needs_slots, events)) else events


def _resolve(machine: Machine, spec: str) -> list[Event]:
    groups = specs.parse(spec)
    selectors = [selector for group in groups for selector in group.members]
    if len(selectors) > MAX_EVENTS:
        raise _too_many(selectors[MAX_EVENTS])
    events: list[Event] = []
    origin = 0
    for group in groups:
        if group.name and generic.exact(group.name.text):
            raise group.name.error("an event cannot be a group's name", "is a ',' missing after it?")
        members: list[Event] = []
        for selector in group.members:
            try:
                members += _labelled(_select(selector, machine), selector, origin)
            except Damaged as damage:
                raise selector.span.error(
                    str(damage), "events that do not need this file still work"
                ) from None
            origin += 1
            if len(events) + len(members) > MAX_EVENTS:
                raise _too_many(selector)
        for together in _schedulable(group, members):
            _join(together, group, len(events))
            events += together
    return events


def _too_many(selector: Selector) -> Error:
    return selector.span.error(
        f"the spec stands for more than {MAX_EVENTS:,} events", "the limit is passed here"
    )


def _labelled(events: list[Event], selector: Selector, origin: int) -> list[Event]:
    if selector.colon and selector.kind == specs.NAME and not _takes_colon(selector.subject):
        raise selector.colon.error("unexpected ':'", "write the modifiers straight after the closing '/'")
    modifiers.check(selector.modifiers)
    letters = selector.modifiers.text
    written = selector.unmodified()
    for event in events:
        event.origin, event.modifiers = origin, letters
        event.name = event.name or written
        own = event.name if event.tracepoint else written
        event.label = event.name if event.named else modifiers.appended(own, letters)
    return events


def _takes_colon(word: Span) -> bool:
    """Of the events with a plain name, perf lets only raw codes and caches have ':' after their terms."""
    kind, _ = generic.loose(word.text) or (None, 0)
    return kind == HW_CACHE or builtin.raw_code(word) is not None


def _schedulable(group: Group, members: list[Event]) -> list[list[Event]]:
    if len(members) == 1 and members[0].type != RAW:
        return [members]
    if group.name is None:
        return [alone for event in members for alone in arrange([event])]
    return arrange(members)


def _join(events: list[Event], group: Group, leader: int) -> None:
    if group.modifiers:
        modifiers.check(group.modifiers)
    for event in events:
        event.leader, event.group = leader, None if group.name is None else group.name.text
        modifiers.apply(event, modifiers.combined(event.modifiers, group.modifiers, event is events[0]))
        if not event.named:
            event.name = modifiers.appended(event.name, event.modifiers)


def _select(selector: Selector, machine: Machine) -> list[Event]:
    if selector.kind == specs.NUMERIC:
        return [builtin.numeric_event(selector, machine)]
    if selector.kind == specs.BREAKPOINT:
        return [builtin.breakpoint_event(selector)]
    if selector.kind == specs.TRACEPOINT:
        return _tracepoints(selector, machine)
    return _named(selector, machine)


def _tracepoints(selector: Selector, machine: Machine) -> list[Event]:
    from pmutrace.events import tracepoints

    subsystem, name = selector.parts
    if subsystem.text == "perf":
        raise subsystem.error("this is a context, not an event", "name the counter alone, as in page-faults")
    unreadable = None
    try:
        machine.tracefs()
    except Error as error:
        unreadable = selector.subject.error(str(error))
    if not unreadable and (events := tracepoints.qualified(selector, machine, subsystem.text, name.text)):
        return events
    is_subsystem = not unreadable and any(pair[0] == subsystem.text for pair in machine.tracepoints())
    if not is_subsystem and _is_counter(subsystem, machine):
        modifiers.check(name)
        raise name.error("modifiers come last, all together", "as in cycles:uk or cycles/period=9/uk")
    raise unreadable or tracepoints.unknown(selector, machine)


def _is_counter(word: Span, machine: Machine) -> bool:
    name = word.text
    is_built_in = generic.loose(name) or name in generic.TOOLS or builtin.raw_code(word) is not None
    return bool(is_built_in or machine.pmus_with(name))


def _named(selector: Selector, machine: Machine) -> list[Event]:
    if events := counters_named(selector, machine) or _bare_tracepoints(selector, machine):
        return events
    from pmutrace.events import unknown

    raise unknown.error(selector, machine)


def counters_named(selector: Selector, machine: Machine) -> list[Event]:
    """perf's exact spellings win, then the names in sysfs and the vendor's, then all other spellings."""
    name = selector.subject.text
    if found := generic.exact(name):
        return builtin.generic_events(selector, machine, *found)
    if name in generic.TOOLS:
        return [builtin.tool_event(selector, name)]
    if name.lower() == "python" and selector.terms is not None:
        from pmutrace.events import gauges

        return [gauges.event_of(selector)]
    if not name.startswith("r0x") and (code := builtin.raw_code(selector.subject)) is not None:
        return builtin.raw_events(selector, machine, code)
    from pmutrace.events import pmus

    if selector.terms is not None and (events := pmus.by_pmu(selector, machine)):
        return events
    if events := pmus.by_alias(selector, machine):
        return events
    if found := generic.loose(name):
        return builtin.generic_events(selector, machine, *found)
    if name.lower() in generic.TOOLS:
        return [builtin.tool_event(selector, name.lower())]
    return []


def _bare_tracepoints(selector: Selector, machine: Machine) -> list[Event]:
    from pmutrace.events import tracepoints

    try:
        machine.tracepoints()
    except Error:
        return []
    # A glob before slashes is for PMUs.
    if selector.terms is not None and specs.is_glob(selector.subject.text):
        return []
    return tracepoints.bare(selector, machine)
