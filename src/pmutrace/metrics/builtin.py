"""The metrics that need only generic events, and so mean the same on every machine."""

from __future__ import annotations

_CACHES = ("L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB")
# A name, and the two counters that are divided. A report shows each of these whose counters it has.
RATIOS = (
    ("instructions per cycle", "instructions", "cycles"),
    ("cache miss rate", "cache-misses", "cache-references"),
    ("branch miss rate", "branch-misses", "branches"),
    ("frontend stall rate", "stalled-cycles-frontend", "cycles"),
    ("backend stall rate", "stalled-cycles-backend", "cycles"),
    *((f"{cache.lower()} miss rate", f"{cache}-load-misses", f"{cache}-loads") for cache in _CACHES),
)


def key(name: str) -> str:
    """Normalize the name of a metric or a group: lower case, with '_' for spaces and hyphens."""
    return "_".join(name.lower().replace("-", " ").split())


FORMULAS = {
    **{key(name): f"{above} / {below}" for name, above, below in RATIOS},
    "ipc": "instructions / cycles",
    "cpi": "cycles / instructions",
    "cpus_utilized": "task-clock / 1e9 / duration_time",
    "page_faults_per_second": "page-faults * 1e9 / task-clock",
    "cs_per_second": "context-switches * 1e9 / task-clock",
}
