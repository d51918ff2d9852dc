"""What particular PMU drivers need beyond their sysfs formats."""

from __future__ import annotations

from pmutrace.errors import did_you_mean
from pmutrace.events import terms
from pmutrace.events.event import Event
from pmutrace.syntax.specs import Term
from pmutrace.system import sysfs
from pmutrace.system.sysfs import Format, Pmu

_PREFERRED_PT_PERIOD = 3
_SINK = Format("config2", tuple(range(32)))


def defaults(pmu: Pmu) -> dict[str, int] | None:
    """The terms that a PMU's events start from, or None where they start from zero."""
    if pmu.name != "intel_pt":
        return None
    chosen = {"tsc": 1}
    if pmu.number("caps/mtc") != 0 and (periods := pmu.number("caps/mtc_periods", 16)):
        chosen |= {"mtc": 1, "mtc_period": _pt_period(periods)}
        if pmu.number("caps/psb_cyc") != 0 and (periods := pmu.number("caps/psb_periods", 16)):
            chosen["psb_period"] = _pt_period(periods)
    if pmu.format("pt") and pmu.format("branch"):
        chosen |= {"pt": 1, "branch": 1}
    return chosen


def _pt_period(supported: int) -> int:
    """The longest period up to the preferred one, or else the shortest. Each has a bit in `supported`."""
    periods = [bit for bit in range(supported.bit_length()) if supported >> bit & 1]
    return max((period for period in periods if period <= _PREFERRED_PT_PERIOD), default=periods[0])


def route(event: Event, pmu: Pmu, driver_terms: list[Term]) -> None:
    """Keep the @terms, and hand them to the driver where the kernel has a way."""
    event.driver_config = [term.span.text[1:] for term in driver_terms]
    if pmu.name == "cs_etm":
        for term in driver_terms:
            _choose_sink(event, pmu, term)
    elif driver_terms:
        names = ", ".join(f"@{text}" for text in event.driver_config)
        event.warnings.append(f"{names} had no effect: the kernel passes no driver terms to PMU {pmu.name!r}")


def _choose_sink(event: Event, pmu: Pmu, term: Term) -> None:
    name, sinks = term.span.text[1:], sysfs.entries(f"{pmu.path}/sinks")
    number = pmu.number(f"sinks/{name}", 16) if name in sinks else None
    if number is None:
        known = f"known sinks: {', '.join(sinks) or 'none'}"
        raise term.span.error(f"unknown CoreSight sink {name!r}", did_you_mean(name, sinks), known)
    if number > _SINK.maximum:
        raise sysfs.Damaged(f"{pmu.path}/sinks/{name}", "the number does not fit in 32 bits")
    if not event.config2 & _SINK.mask:
        event.config2 |= number
        event.encoding.append((term.span.text, number, _SINK))
    elif event.config2 & _SINK.mask != number:
        terms.warn(event, f"@{name} had no effect: config2 already names a sink")
