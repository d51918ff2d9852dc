"""Make the events whose types the kernel fixes: generic, raw, numeric and breakpoint."""

from __future__ import annotations

from pmutrace.events import generic, terms
from pmutrace.events.event import BREAKPOINT, HARDWARE, HW_CACHE, PMU_TYPE_SHIFT, RAW, SOFTWARE, Event
from pmutrace.events.machine import Machine, event_on
from pmutrace.syntax.specs import Selector, Span, is_hex
from pmutrace.system.sysfs import Pmu

ACCESS_BITS = {"r": 1, "w": 2, "x": 4}
_FIXED_PMUS = {1: "software", 2: "tracepoint", 5: "breakpoint"}


def raw_code(word: Span) -> int | None:
    """The config that `rNNN` or `r0xNNN` stands for."""
    digits = word.text[1:].removeprefix("0x")
    if not word.text.startswith("r") or not is_hex(digits):
        return None
    if int(digits, 16) >> 64:
        raise word.error("the raw code does not fit in 64 bits", "it has at most 16 hex digits")
    return int(digits, 16)


def generic_events(selector: Selector, machine: Machine, kind: int, config: int) -> list[Event]:
    if kind == SOFTWARE:
        event = _with_terms(Event(type=kind, config=config, pmu="software"), selector)
        return [with_clock_unit(event)]
    if not machine.is_hybrid:
        return [_with_terms(Event(type=kind, config=config, pmu=_core_name(machine)), selector)]
    events = [_with_terms(_part(pmu, selector, type=kind, config=config), selector) for pmu in machine.cores]
    for event, pmu in zip(events, machine.cores, strict=True):
        event.config |= pmu.type << PMU_TYPE_SHIFT
    return events


def with_clock_unit(event: Event) -> Event:
    if event.type == SOFTWARE and event.config in generic.CLOCKS:
        event.scale, event.unit = 1e-6, "msec"
    return event


def tool_event(selector: Selector, tool: str) -> Event:
    event = Event(type=SOFTWARE, config=generic.DUMMY, pmu="tool", tool=tool, unit="ns")
    terms.apply_all(event, selector.terms, repr(tool), ("name",))
    return event


def raw_events(selector: Selector, machine: Machine, config: int) -> list[Event]:
    if not machine.is_hybrid:
        return [_with_terms(Event(type=RAW, config=config, pmu=_core_name(machine)), selector)]
    events = [
        _with_terms(_part(pmu, selector, type=pmu.type, config=config), selector) for pmu in machine.cores
    ]
    terms.warn(
        events[0],
        f"a raw code may mean another event on each kind of core; {events[-1].name} chooses one kind",
    )
    return events


def numeric_event(selector: Selector, machine: Machine) -> Event:
    kind, config = selector.parts[0].number("the type"), selector.parts[1].number("the config")
    if kind >> 32:
        raise selector.parts[0].error("the type does not fit in 32 bits", "see the 'type' files of the PMUs")
    if kind in _FIXED_PMUS:
        return with_clock_unit(_with_terms(Event(type=kind, config=config, pmu=_FIXED_PMUS[kind]), selector))
    is_generic = kind in (HARDWARE, HW_CACHE)
    pmu = machine.pmu_of_type((config >> PMU_TYPE_SHIFT or RAW) if is_generic else kind)
    event = event_on(pmu) if pmu else Event(pmu=_core_name(machine) if is_generic or kind == RAW else "")
    event.type, event.config = kind, config
    return _with_terms(event, selector)


def breakpoint_event(selector: Selector) -> Event:
    address, length, access = selector.parts
    event = Event(type=BREAKPOINT, pmu="breakpoint", bp_addr=address.number("the address"))
    for index, letter in enumerate(access.text or "rw"):
        if event.bp_type & ACCESS_BITS[letter]:
            raise access.letter(index).error(
                f"the access {letter!r} is repeated", "give r, w and x once each"
            )
        event.bp_type |= ACCESS_BITS[letter]
    event.bp_len = (length.number("the length") if length else 0) or default_length(event.bp_type)
    # config1 and config2 are where the kernel keeps the address and the length.
    valid = tuple(term for term in terms.COMMON if not term.startswith("config"))
    terms.apply_all(event, selector.terms, "a breakpoint", valid)
    return event


def default_length(access: int) -> int:
    return 8 if access == ACCESS_BITS["x"] else 4


def _core_name(machine: Machine) -> str:
    return machine.cores[0].name if machine.cores else "cpu"


def _part(pmu: Pmu, selector: Selector, **attributes: object) -> Event:
    inside = ",".join(filter(None, (selector.subject.text, selector.term_list())))
    return event_on(pmu, name=f"{pmu.name}/{inside}/", **attributes)


def _with_terms(event: Event, selector: Selector) -> Event:
    terms.apply_all(event, selector.terms, repr(selector.subject.text))
    return event
