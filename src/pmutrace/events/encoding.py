"""Encode a list of terms as an event of one PMU."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import builtin, drivers, generic, terms
from pmutrace.events.event import HARDWARE, HW_CACHE, PMU_TYPE_SHIFT, Event
from pmutrace.events.machine import Machine, event_on
from pmutrace.syntax.specs import Span, Term, is_number
from pmutrace.system.sysfs import CONFIG_FIELDS, Alias, Damaged, Format, Pmu


def encode(
    machine: Machine, pmu: Pmu, written: list[Term], subject: Span, alias: Alias | None = None
) -> Event:
    """The event for `pmu/written/`, or for `alias/written/` on that PMU. Errors point at `subject`."""
    encoder = _Encoder(machine, pmu)
    if alias:
        encoder.add_alias(alias, subject)
    for term in written:
        encoder.add(term)
    return encoder.finish()


def alias_terms(pmu: Pmu, alias: Alias) -> list[tuple[str, int | None]]:
    """An alias's terms. The value is None where the user must give it."""
    parsed: list[tuple[str, int | None]] = []
    for term in "".join(alias.terms.split()).split(","):
        key, equals, value = term.partition("=")
        value = value.lower() if equals else "1"
        if key in ("name", "metric-id"):
            continue
        if not key or not (value == "?" or (is_number(value) and len(value) <= 24)):
            raise _unusable(pmu, alias, f"{term[:40]!r} is not a term")
        number = None if value == "?" else int(value, 16 if value.startswith("0x") else 10)
        bits = None if key in terms.COMMON else pmu.format(key)
        if bits is None and key not in terms.COMMON:
            raise _unusable(pmu, alias, f"the PMU has no term {key[:40]!r}")
        if number and (number > bits.maximum if bits else number >> 64):
            raise _unusable(pmu, alias, f"{term!r} does not fit the PMU's format")
        parsed.append((key, number))
    return parsed


def _unusable(pmu: Pmu, alias: Alias, problem: str) -> Error:
    if alias.origin:
        return Damaged(alias.origin, problem)
    return Unfit(f"the vendor's event {alias.name!r} cannot be encoded for PMU {pmu.name!r}: {problem}")


class Unfit(Error):
    """A vendor's event needs a format that this kernel's PMU lacks."""


class _Encoder:
    """Terms for a whole field (`config=`, `rNNN`) apply first. Format terms are then ORed into the fields."""

    def __init__(self, machine: Machine, pmu: Pmu) -> None:
        self.machine, self.pmu = machine, pmu
        self.event = event_on(pmu, type=pmu.type)
        self.formatted: dict[tuple[str, int], Format] = {}
        self.driver_terms: list[Term] = []
        self.base: Span | None = None  # the word that names an event
        self.generic: tuple[int, int] | None = None
        self.parameters: set[str] = set()

    def add(self, term: Term) -> None:
        key = term.key.text
        if key.startswith("@"):
            self.driver_terms.append(term)
        elif key in terms.COMMON:
            terms.apply(self.event, term)
        elif key == "event" and term.value and not term.value.text[0].isdigit():
            if builtin.raw_code(term.value) is not None or not self.add_named(term.value):
                hint = did_you_mean(term.value.text, self.machine.event_names(self.pmu)) or "give a number"
                raise term.value.error(f"PMU {self.pmu.name!r} has no event {term.value.text!r}", hint)
        elif bits := self.pmu.format(key):
            if term.value is None and bits.maximum > 1:
                raise term.key.error(
                    f"the term {key!r} needs a value", f"write {key}=N, up to {bits.maximum:#x}"
                )
            self.formatted[key, terms.number(term, bits.maximum, f" for PMU {self.pmu.name!r}")] = bits
        elif term.value is not None or not self.add_named(term.key):
            raise UnknownTerm(self.machine, self.pmu, term)

    def add_named(self, word: Span) -> bool:
        if alias := self.machine.alias(self.pmu, word.text):
            self.add_alias(alias, word)
        elif (code := builtin.raw_code(word)) is not None:
            terms.set_field(self.event, "config", word.text, code)
        elif self.pmu.is_core and (found := generic.loose(word.text)) and found[0] in (HARDWARE, HW_CACHE):
            self.start_from(word)
            self.generic = found
        else:
            return False
        return True

    def start_from(self, word: Span) -> None:
        if self.base:
            cause = f"both {self.base.text!r} and {word.text!r} name an event"
            raise word.error(cause, "give each its own pair of slashes")
        self.base = word

    def add_alias(self, alias: Alias, word: Span) -> None:
        self.start_from(word)
        event = self.event
        event.scale, event.unit, event.description = alias.scale, alias.unit, alias.description
        event.per_package, event.snapshot = alias.per_package, alias.snapshot
        for key, value in alias_terms(self.pmu, alias):
            if value is None:
                self.parameters.add(key)
            elif key in CONFIG_FIELDS:
                terms.set_field(event, key, key, value)
            elif key == "period":
                event.default_period = value
            elif bits := self.pmu.format(key):
                self.formatted[key, value] = bits

    def finish(self) -> Event:
        event = self.event
        if self.base and (missing := sorted(self.parameters - {key for key, _ in self.formatted})):
            hint = f"add {','.join(f'{key}=N' for key in missing)}"
            raise self.base.error(f"the event {self.base.text!r} needs a value for {missing[0]!r}", hint)
        if self.base and self.generic:
            if self.formatted or any(bits.field == "config" for _, _, bits in event.encoding):
                cause = f"{self.base.text!r} is a generic event here, and takes none of the PMU's own terms"
                raise self.base.error(cause, "start from event=N or a name that 'pmutrace list pmu' shows")
            event.type, event.config = self.generic
            event.config |= self.pmu.type << PMU_TYPE_SHIFT if self.machine.is_hybrid else 0
        defaults = drivers.defaults(self.pmu)
        if defaults is None:
            self.combine()
        else:
            self.override(defaults)
        drivers.route(event, self.pmu, self.driver_terms)
        return builtin.with_clock_unit(event)

    def combine(self) -> None:
        event = self.event
        for (key, value), bits in self.formatted.items():
            word = getattr(event, bits.field)
            setattr(event, bits.field, word | bits.spread(value))
            if word & bits.mask not in (0, bits.spread(value)) and len(event.warnings) < terms.MAX_WARNINGS:
                earlier = next(
                    f"{name}={number:#x}" if number > 9 else f"{name}={number}"
                    for name, number, other in event.encoding
                    if other.field == bits.field and other.spread(number) & bits.mask
                )
                result = bits.gather(word) | value
                terms.warn(
                    event,
                    f"{key}={value} overlaps {earlier} in {bits}; terms are ORed together, "
                    f"so {key} is {result} ({result:#x})",
                )
            event.encoding.append((key, value, bits))

    def override(self, defaults: dict[str, int]) -> None:
        """Start from a driver's defaults. There a term replaces bits, so that it can turn a default off."""
        event = self.event
        chosen = {} if any(bits.field == "config" for _, _, bits in event.encoding) else defaults
        for key, value in (chosen | dict(self.formatted.keys())).items():
            if bits := self.pmu.format(key):
                setattr(event, bits.field, getattr(event, bits.field) & ~bits.mask | bits.spread(value))
                event.encoding.append((key, value, bits))


class UnknownTerm(Exception):
    """A term that one PMU lacks. A glob can skip many such PMUs, so `error` builds the message on demand."""

    def __init__(self, machine: Machine, pmu: Pmu, term: Term) -> None:
        self.machine, self.pmu, self.term = machine, pmu, term

    def error(self) -> Error:
        pmu, key = self.pmu, self.term.key
        if self.term.value is not None and self.machine.alias(pmu, key.text):
            return self.term.span.error(f"{key.text!r} is an event, and takes no value", f"write {key.text}")
        own = sorted(pmu.format_names(), key=lambda name: (name != "event", name != "umask"))
        events = tuple(self.machine.event_names(pmu)) if self.term.value is None else ()
        return terms.unknown(self.term, f"PMU {pmu.name!r}", (*own, *terms.COMMON), events)
