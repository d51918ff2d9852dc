"""The event names that mean the same on every machine."""

from __future__ import annotations

from pmutrace.events.event import HARDWARE, HW_CACHE, SOFTWARE

# In order of config. The first spelling of each is the canonical one.
HARDWARE_NAMES = (
    ("cycles", "cpu-cycles"),
    ("instructions",),
    ("cache-references",),
    ("cache-misses",),
    ("branches", "branch-instructions"),
    ("branch-misses",),
    ("bus-cycles",),
    ("stalled-cycles-frontend", "idle-cycles-frontend"),
    ("stalled-cycles-backend", "idle-cycles-backend"),
    ("ref-cycles",),
)
SOFTWARE_NAMES = (
    ("cpu-clock",),
    ("task-clock",),
    ("page-faults", "faults"),
    ("context-switches", "cs"),
    ("cpu-migrations", "migrations"),
    ("minor-faults",),
    ("major-faults",),
    ("alignment-faults",),
    ("emulation-faults",),
    ("dummy",),
    ("bpf-output",),
    ("cgroup-switches",),
)
TOOLS = ("duration_time", "user_time", "system_time")
CLOCKS = (0, 1)
DUMMY = 9

_CACHES = (
    ("L1-dcache", "L1-data", "l1-d", "l1d"),
    ("L1-icache", "L1-instruction", "l1-i", "l1i"),
    ("LLC", "L2"),
    ("dTLB", "Data-TLB", "d-tlb"),
    ("iTLB", "Instruction-TLB", "i-tlb"),
    ("branch", "bpu", "btb", "bpc"),
    ("node",),
)
_OPERATIONS = (
    ("loads", "load", "read"),
    ("stores", "store", "write"),
    ("prefetches", "prefetch", "speculative-read", "speculative-load"),
)
_RESULTS = (("refs", "Reference", "ops", "access"), ("misses", "miss"))
# Early perf printed CACHE-Cache-OPERATION-RESULT, and made each result plural by adding "es".
_PRINTED_RESULTS = (("referencees", "references", "reference"), ("misses", "miss"))
# The instruction cache is not written, and the instruction TLB and branch predictor are only read.
_IMPOSSIBLE = {(1, 1), (4, 1), (4, 2), (5, 1), (5, 2)}

_EXACT = {
    name: (kind, config)
    for kind, table in ((HARDWARE, HARDWARE_NAMES), (SOFTWARE, SOFTWARE_NAMES))
    for config, names in enumerate(table)
    for name in names
}
# From LTTng and early perf. Today's perf refuses them.
OTHER_SPELLINGS = {
    "page-fault": _EXACT["page-faults"],
    "task-clock-msecs": _EXACT["task-clock"],
    "cpu-clock-msecs": _EXACT["cpu-clock"],
    "l1-icache-stores": (HW_CACHE, 0x101),
    "l1-icache-store-misses": (HW_CACHE, 0x10101),
}


def exact(name: str) -> tuple[int, int] | None:
    """The type and config of a name that is spelt as perf spells it."""
    return _EXACT.get(name) or _possible(_cache_words(name, fold=False))


def loose(name: str) -> tuple[int, int] | None:
    """The same for any letter case, and for the spellings of LTTng and early perf."""
    name = name.lower()
    return _EXACT.get(name) or OTHER_SPELLINGS.get(name) or _possible(_cache_words(name, fold=True))


def impossible_pair(name: str) -> tuple[str, str] | None:
    """The cache and operation, if `name` is refused only because they do not go together."""
    words = _cache_words(name.lower(), fold=True)
    if words is None or _possible(words):
        return None
    return _CACHES[words[0]][0], _OPERATIONS[words[1]][0]


def cache_names() -> dict[int, str]:
    """Each cache event's canonical name, by its config."""
    names = {0x101: "L1-icache-stores", 0x10101: "L1-icache-store-misses"}
    for cache, (subject, *_) in enumerate(_CACHES):
        for operation, (plural, singular, *_) in enumerate(_OPERATIONS):
            if (cache, operation) not in _IMPOSSIBLE:
                names[cache | operation << 8] = f"{subject}-{plural}"
                names[cache | operation << 8 | 1 << 16] = f"{subject}-{singular}-misses"
    return dict(sorted(names.items(), key=lambda item: item[0].to_bytes(3, "little")))


def _possible(words: tuple[int, int, int] | None) -> tuple[int, int] | None:
    if words is None or words[:2] in _IMPOSSIBLE:
        return None
    return HW_CACHE, words[0] | words[1] << 8 | words[2] << 16


def _cache_words(name: str, fold: bool) -> tuple[int, int, int] | None:
    """Cache, operation and result. The last two may come in either order, or be left out."""
    cache, rest = _take(name + "-", _CACHES, fold)
    if fold and rest.startswith("cache-"):
        operation, rest = _take(rest.removeprefix("cache-"), _OPERATIONS, fold)
        result, rest = _take(rest, _PRINTED_RESULTS, fold)
        if operation is None or result is None:
            return None
    else:
        operation, rest = _take(rest, _OPERATIONS, fold)
        result, rest = _take(rest, _RESULTS, fold)
        if operation is None:
            operation, rest = _take(rest, _OPERATIONS, fold)
    return None if cache is None or rest else (cache, operation or 0, result or 0)


def _take(text: str, table: tuple[tuple[str, ...], ...], fold: bool) -> tuple[int | None, str]:
    """If `text` starts with a word of the table, return its row and the rest. Otherwise None and `text`."""
    for row, words in enumerate(table):
        for word in words:
            if text.startswith(f"{word.lower() if fold else word}-"):
                return row, text[len(word) + 1 :]
    return None, text
