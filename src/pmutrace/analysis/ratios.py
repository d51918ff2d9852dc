"""The ratios that are worth showing for a set of counters."""

from __future__ import annotations

from pmutrace.analysis.rows import Ratio

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from pmutrace.trace.model import Counter

_ALIASES = {
    "cpu-cycles": "cycles",
    "branch-instructions": "branches",
    "idle-cycles-frontend": "stalled-cycles-frontend",
    "idle-cycles-backend": "stalled-cycles-backend",
}
_CACHES = ("l1-dcache", "l1-icache", "llc", "dtlb", "itlb")
_RATIOS = [
    ("instructions per cycle", "instructions", "cycles"),
    ("cache miss rate", "cache-misses", "cache-references"),
    ("branch miss rate", "branch-misses", "branches"),
    ("frontend stall rate", "stalled-cycles-frontend", "cycles"),
    ("backend stall rate", "stalled-cycles-backend", "cycles"),
    *((f"{cache} miss rate", f"{cache}-load-misses", f"{cache}-loads") for cache in _CACHES),
]


def event_of(counter: Counter) -> str:
    """A counter's generic event, whichever way it is spelt."""
    name = counter.spec.partition(":")[0].partition("/")[0].lower()
    return _ALIASES.get(name, name)


def known(counters: Iterable[Counter]) -> tuple[Ratio, ...]:
    """Only counters of the same scope and modes are divided."""
    families: dict[tuple[str, str, bool], dict[str, str]] = {}
    for counter in counters:
        family = (counter.scope, counter.spec.partition(":")[2], counter.user_only)
        families.setdefault(family, {}).setdefault(event_of(counter), counter.field)
    found = [
        Ratio(name, fields[above], fields[below])
        for name, above, below in _RATIOS
        for fields in families.values()
        if above in fields and below in fields
    ]
    names = [ratio.name for ratio in found]
    return tuple(
        r._replace(name=f"{r.name} ({r.numerator})") if names.count(r.name) > 1 else r for r in found
    )
