"""Find a spec for an attr. This is the reverse of resolving."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.events import builtin, generic, modifiers
from pmutrace.events.event import (
    BREAKPOINT,
    HARDWARE,
    HW_CACHE,
    PMU_TYPE_SHIFT,
    RAW,
    SOFTWARE,
    TRACEPOINT,
    Event,
)
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import resolve_on
from pmutrace.system.sysfs import CONFIG_FIELDS, Alias, Damaged, Pmu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def name_of(event: Event, machine: Machine | None = None) -> str:
    """The plainest spec that resolves to this event's attr and to nothing else.

    It depends on the attr alone, so two spellings of one event get one name.
    """
    machine = machine or Machine()
    letters = _modifiers(event)
    if event.tool:
        return modifiers.appended(event.tool, letters)
    try:
        for candidate in _candidates(event, machine):
            if _resolves_to(spec := modifiers.appended(candidate, letters), event, machine):
                return spec
    except Error:
        pass  # A sysfs file is damaged or unreadable, so fall back to numbers.
    return modifiers.appended(_spec(f"{event.type}:{event.config:#x}", _extras(event)), letters)


def vendor_names(event: Event, machine: Machine) -> list[str]:
    """The vendor's names for the event's config fields."""
    pmu = machine.pmus.get(event.pmu) if event.type == RAW or event.type > BREAKPOINT else None
    try:
        bits = pmu.format("event") if pmu else None
    except Damaged:
        return []
    if pmu is None or bits is None:
        return []
    from pmutrace.events import vendor

    rows = machine.table(pmu).containing(f"\tevent={bits.gather(getattr(event, bits.field)):#x}")
    fitting = (row for row in rows if vendor.serves(row.pmu, pmu) and _encodes(pmu, row.alias(), event))
    return sorted({row.name for row in fitting})


def _resolves_to(spec: str, event: Event, machine: Machine) -> bool:
    try:
        return [found.attr() for found in resolve_on(machine, spec)] == [event.attr()]
    except Error:
        return False


def _candidates(event: Event, machine: Machine) -> Iterator[str]:
    extras = _extras(event)
    if event.type == BREAKPOINT:
        access = "".join(letter for letter, bit in builtin.ACCESS_BITS.items() if event.bp_type & bit)
        yield _spec(f"mem:{event.bp_addr:#x}/{event.bp_len}:{access}", extras)
    elif event.type == TRACEPOINT:
        yield from map(":".join, [event.tracepoint] if event.tracepoint else _tracepoints(event, machine))
    elif event.type in (HARDWARE, SOFTWARE, HW_CACHE):
        pmu_type, config = divmod(event.config, 1 << PMU_TYPE_SHIFT)
        core = machine.pmu_of_type(pmu_type) if pmu_type else None
        for name in _generic_names(event.type, config):
            yield _spec(core.name, [name, *extras]) if core else _spec(name, extras)
    elif pmu := machine.pmu_of_type(event.type):
        for name in pmu.alias_names():
            if (alias := pmu.alias(name)) and _encodes(pmu, alias, event):
                yield _spec(pmu.name, [alias.name, *_rate(event)])
        yield f"{pmu.name}/{','.join([*_decomposed(pmu, event), *_rate(event)])}/"
        yield _spec(pmu.name, [f"config={event.config:#x}", *extras])
    else:
        yield _spec(f"r{event.config:x}", extras)


def _generic_names(kind: int, config: int) -> tuple[str, ...]:
    if kind == HW_CACHE:
        name = generic.cache_names().get(config)
        return (name,) if name else ()
    table = generic.HARDWARE_NAMES if kind == HARDWARE else generic.SOFTWARE_NAMES
    return table[config] if config < len(table) else ()


def _tracepoints(event: Event, machine: Machine) -> Iterator[tuple[str, str]]:
    from pmutrace.system.tracefs import tracepoint_id

    folder = machine.tracefs()
    return (pair for pair in machine.tracepoints() if tracepoint_id(*pair, folder) == event.config)


def _encodes(pmu: Pmu, alias: Alias, event: Event) -> bool:
    from pmutrace.events.encoding import alias_terms

    fields = dict.fromkeys(CONFIG_FIELDS, 0)
    try:
        for key, value in alias_terms(pmu, alias):
            if value is None:
                return False
            if key in fields:
                fields[key] |= value
            elif bits := pmu.format(key):
                fields[bits.field] |= bits.spread(value)
    except Error:
        return False
    return all(getattr(event, field) == value for field, value in fields.items())


def _decomposed(pmu: Pmu, event: Event) -> list[str]:
    """The config fields as format terms. Bits that several formats share, or that none has, stay numbers."""
    formats = {name: bits for name in pmu.format_names() if (bits := pmu.format(name))}
    left = {field: getattr(event, field) for field in CONFIG_FIELDS}
    terms = []
    for name, bits in sorted(formats.items(), key=lambda item: (item[1].field, item[1].bits)):
        shared = any(b is not bits and b.field == bits.field and b.mask & bits.mask for b in formats.values())
        value = bits.gather(left[bits.field])
        if not shared and (value or (name == "event" and bits.maximum > 1)):
            terms.append(name if bits.maximum == 1 else f"{name}={value:#x}")
            left[bits.field] &= ~bits.mask
    return terms + [f"{field}={value:#x}" for field, value in left.items() if value]


def _spec(subject: str, terms: list[str]) -> str:
    return f"{subject}/{','.join(terms)}/" if terms else subject


def _extras(event: Event) -> list[str]:
    fields = [f"{field}={value:#x}" for field in CONFIG_FIELDS[1:] if (value := getattr(event, field))]
    return fields + _rate(event)


def _rate(event: Event) -> list[str]:
    rates = (("period", event.sample_period), ("freq", event.sample_freq))
    return [f"{term}={value}" for term, value in rates if value]


def _modifiers(event: Event) -> str:
    letters = ""
    for places in modifiers.PLACES:
        if any(getattr(event, field) for field in places.values()):
            letters += "".join(letter for letter, field in places.items() if not getattr(event, field))
    letters += "p" * event.precise_ip
    return letters + "".join(letter for letter, field in modifiers.SWITCHES.items() if getattr(event, field))
