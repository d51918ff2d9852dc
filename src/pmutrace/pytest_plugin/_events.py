"""Choose the events that a test counts."""

from __future__ import annotations

import contextlib
import math
from typing import TYPE_CHECKING

from pmutrace import isolation
from pmutrace.errors import Error, did_you_mean
from pmutrace.events import gauges, generic, identity
from pmutrace.events.gauges import BYTECODES, PEAK_BYTES
from pmutrace.events.resolver import resolve
from pmutrace.syntax import specs

if TYPE_CHECKING:
    import pytest

    from pmutrace.events.event import Event

ALWAYS = "page-faults"
WITH_A_PMU = "instructions:u"
# Memory is measured first, because counting bytecodes undoes the interpreter's warm-up.
GAUGES = (PEAK_BYTES, BYTECODES)
NEAREST_COUNTER = {PEAK_BYTES: "page-faults", BYTECODES: "task-clock"}

_FORM = 'write @pytest.mark.counter_budget({"page-faults": 200})'


def _count_events(spec: str) -> int:
    """How many events a spec names. Bad syntax is an error; what a name means depends on the machine."""
    try:
        _refuse_a_mistake(spec.strip())
        return sum(len(group.members) for group in specs.parse(spec))
    except Error as error:
        raise Error(f"counter_budget: {error}") from None


def _refuse_a_mistake(spec: str) -> None:
    """Raise Error for a name that no machine can count, since its test would always skip.

    Any other unknown name is accepted, because it may be an event of another CPU.
    """
    try:
        resolve(spec)
    except Error:
        import difflib

        from pmutrace.metrics.mistakes import is_metric

        if spec.lower().startswith(f"{gauges.PMU}/") or gauges.resembled_by(spec):
            raise
        if is_metric(spec):
            raise Error(f"{spec!r} is a metric, and a budget limits a count: name its events") from None
        # Other hardware names are left out, since some PMUs have events that are spelt nearly the same.
        common = ["instructions", *(names[0] for names in generic.SOFTWARE_NAMES)]
        word = spec.partition(":")[0].lower()
        near = difflib.get_close_matches(word, common, cutoff=0.85) if word not in common else []
        if near and "/" not in word:
            raise Error(f"unknown event {spec!r}: {did_you_mean(word, near)}") from None


def identity_of(spec: str, label: str) -> str:
    """The identity of the spec's counter that has this label. A repeated label is written `LABEL#2`."""
    name, _, repeat = label.partition("#")
    counters: dict[int, list[Event]] = {}
    with contextlib.suppress(Error):
        for event in resolve(spec):
            if event.label == name:
                counters.setdefault(event.origin, []).append(event)
    found = [counters[origin] for origin in sorted(counters)][int(repeat or 1) - 1 :]
    return identity.of(found[0]) if found else ""


def split_gauges(spec: str) -> list[tuple[str, str | None]]:
    """Split a spec so that each gauge can be measured separately.

    Returns each part with its gauge or None.
    """
    events = resolve(spec)
    by_origin = {event.origin: event.tool for event in events if event.tool in GAUGES}
    if not by_origin:
        return [(spec, None)]
    parts: list[tuple[str, str | None]] = []
    origin = 0
    for group in specs.parse(spec):
        others = []
        for member in group.members:
            if origin in by_origin:
                parts.append((member.span.text, by_origin[origin]))
            else:
                others.append(member.span.text)
            origin += 1
        if others and group.name is not None:
            modifiers = f":{group.modifiers.text}" if group.modifiers else ""
            parts.append((f"{group.name.text}{{{','.join(others)}}}{modifiers}", None))
        elif others:
            parts.append((others[0], None))
    return parts


def limits(markers: list[pytest.Mark]) -> dict[str, float]:
    """The limit for each event. A test's own marker overrides its class's and its module's."""
    found: dict[str, float] = {}
    mapping = isolation.program_import("collections.abc").Mapping
    for marker in reversed(markers):
        given = marker.args[0] if len(marker.args) == 1 and not marker.kwargs else None
        if not (given is not None and isinstance(given, mapping) and given):
            raise Error(f"counter_budget takes one dictionary of events and their limits: {_FORM}")
        for spec, limit in given.items():
            if not isinstance(spec, str):
                raise Error(f"counter_budget: {spec!r} is not an event's name: {_FORM}")
            if _count_events(spec) != 1:
                raise Error(f"counter_budget: {spec!r} names several events: give each its own limit")
            if isinstance(limit, bool) or not isinstance(limit, int | float) or not 0 <= limit < math.inf:
                raise Error(f"counter_budget: the limit for {spec!r} is {limit!r}, not a number of 0 or more")
            found[spec.strip()] = int(limit) if limit == int(limit) else limit
    return found
