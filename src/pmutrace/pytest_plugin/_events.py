"""Which events a test counts when the command line does not say."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from pmutrace import isolation
from pmutrace.errors import Error
from pmutrace.syntax import specs

if TYPE_CHECKING:
    import pytest

ALWAYS = "page-faults"
WITH_A_PMU = "instructions:u"

_FORM = 'write @pytest.mark.counter_budget({"page-faults": 200})'


def _count_events(spec: str) -> int:
    """How many events a spec names. Bad syntax is an error; what a name means depends on the machine."""
    try:
        return sum(len(group.members) for group in specs.parse(spec))
    except Error as error:
        raise Error(f"counter_budget: {error}") from None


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
            found[spec.strip()] = limit
    return found
