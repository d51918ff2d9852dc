"""Turn an event spec into events, without opening any."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import builtin, generic, modifiers
from pmutrace.events.event import Event
from pmutrace.events.machine import Machine
from pmutrace.syntax import specs
from pmutrace.syntax.specs import Group, Selector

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
    groups = specs.parse(spec)
    selectors = [selector for group in groups for selector in group.members]
    if len(selectors) > MAX_EVENTS:
        raise _too_many(selectors[MAX_EVENTS])
    events: list[Event] = []
    origin = 0
    for group in groups:
        members: list[Event] = []
        for selector in group.members:
            members += _labelled(_select(selector, machine), selector, origin)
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
    letters = "" if events[0].tracepoint == (selector.subject.text, selector.modifiers.text) else None
    if letters is None:
        modifiers.check(selector.modifiers)
        letters = selector.modifiers.text
    written = selector.unmodified()
    for event in events:
        event.origin, event.modifiers = origin, letters
        event.name = event.name or written
        own = event.name if event.tracepoint else written
        event.label = event.name if event.named else modifiers.appended(own, letters)
    return events


def _schedulable(group: Group, members: list[Event]) -> list[list[Event]]:
    if group.name is None:
        return [[event] for event in members]
    return [members]


def _join(events: list[Event], group: Group, leader: int) -> None:
    if group.modifiers:
        modifiers.check(group.modifiers)
    for event in events:
        event.leader, event.group = leader, group.name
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
    if generic.exact(subsystem.text):
        modifiers.check(name)
    events = tracepoints.qualified(selector, machine, subsystem.text, name.text)
    if not events:
        raise tracepoints.unknown(selector, machine)
    return events


def _named(selector: Selector, machine: Machine) -> list[Event]:
    name = selector.subject.text
    if found := generic.exact(name):
        return builtin.generic_events(selector, machine, *found)
    if name in generic.TOOLS:
        return [builtin.tool_event(selector, name)]
    if (code := builtin.raw_code(selector.subject)) is not None:
        return builtin.raw_events(selector, machine, code)
    if found := generic.loose(name):
        return builtin.generic_events(selector, machine, *found)
    from pmutrace.events import tracepoints

    try:
        machine.tracefs()
    except Error:
        pass
    else:
        if events := tracepoints.bare(selector, machine):
            return events
    known = [name for names in generic.HARDWARE_NAMES + generic.SOFTWARE_NAMES for name in names]
    raise selector.subject.error(f"unknown event {name!r}", did_you_mean(name, known))
