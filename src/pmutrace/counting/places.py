"""Which row of `stat` a CPU's count goes to: its own, or that of its core, cache, socket and so on."""

from __future__ import annotations

from pmutrace.counting import host
from pmutrace.counting.targets import Target
from pmutrace.errors import Error
from pmutrace.system import sysfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.events.event import Event

# The letters of perf's names, such as S0-D0-C3.
_PARTS = {
    "socket": ("S",),
    "die": ("S", "D"),
    "cluster": ("S", "D", "CLS"),
    "cache": ("S", "D", "L", "ID"),
    "core": ("S", "D", "C"),
    "node": ("N",),
}
_FILES = {"S": "physical_package_id", "D": "die_id", "CLS": "cluster_id", "C": "core_id"}


class Places:
    """`level` is "cpu", "core", "cache", "cluster", "die", "socket" or "node".

    At "cpu", an event with the term percore=1 is summed by core. With `show_thread`, each CPU shows that sum.
    At "cache", a `cache_level` of 0 means each CPU's last level.
    """

    def __init__(self, cpus: list[Target], level: str, show_thread: bool, cache_level: int = 0) -> None:
        self._level = level
        self._rows: dict[int, list[Target]] = {}
        kind = "core" if level == "cpu" else level
        members: dict[tuple[int, ...], list[Target]] = {}
        for target in cpus:
            members.setdefault(_ids(target.cpu, kind, cache_level), []).append(target)
        for rank, (ids, found) in enumerate(sorted(members.items())):
            name = "-".join(f"{part}{number}" for part, number in zip(_PARTS[kind], ids, strict=True))
            shown = found if show_thread and level == "cpu" else [Target(-1, rank, name, kind)]
            self._rows |= {target.cpu: shown for target in found}

    def shows_cpu_count(self) -> bool:
        """Whether each row says how many CPUs it adds up."""
        return self._level != "cpu"

    def of(self, event: Event, target: Target) -> list[Target]:
        """The rows in which this CPU's count of `event` is shown."""
        if self._level == "cpu" and not event.options.get("percore"):
            return [target]
        return self._rows[target.cpu]


def _ids(cpu: int, kind: str, cache_level: int) -> tuple[int, ...]:
    folder = f"{host.SYS}/devices/system/cpu/cpu{cpu}"
    if kind == "cache":
        return _id(folder, "S"), _id(folder, "D"), *_cache(folder, cache_level)
    return tuple(_id(folder, part) for part in _PARTS[kind])


def _cache(folder: str, level: int) -> tuple[int, int]:
    """A cache's level and id. As in perf, the id is the first CPU that shares it, or -1 if there is none."""
    first_cpus: dict[int, int] = {}
    for name in sorted(sysfs.entries(f"{folder}/cache")):
        its_level = host.text_of(f"{folder}/cache/{name}/level")
        first = host.text_of(f"{folder}/cache/{name}/shared_cpu_list").replace("-", ",").partition(",")[0]
        if its_level.isdigit() and first.isdigit():
            first_cpus.setdefault(int(its_level), int(first))
    if not first_cpus:
        raise Error(f"the kernel describes no cache in {folder}/cache; use --per-core or --per-die")
    level = level or max(first_cpus)
    return level, first_cpus.get(level, -1)


def _id(folder: str, part: str) -> int:
    if part == "N":
        names = (name.removeprefix("node") for name in sysfs.entries(folder) if name.startswith("node"))
        text = next(names, "")
    else:
        text = host.text_of(f"{folder}/topology/{_FILES[part]}")
    return int(text) if text.isdigit() else 0  # A machine with no dies, clusters or nodes has one of each.
