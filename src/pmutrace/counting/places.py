"""Which row of `stat` a CPU's count goes to: its own, or that of its core, die, socket or node."""

from __future__ import annotations

from pmutrace.counting import host
from pmutrace.counting.targets import Target
from pmutrace.system import sysfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.events.event import Event

# The letters of perf's names, such as S0-D0-C3.
_PARTS = {"socket": "S", "die": "SD", "core": "SDC", "node": "N"}
_FILES = {"S": "physical_package_id", "D": "die_id", "C": "core_id"}


class Places:
    """`level` is "cpu", "core", "die", "socket" or "node".

    At "cpu", an event with the term percore=1 is summed by core. With `show_thread`, each CPU shows that sum.
    """

    def __init__(self, cpus: list[Target], level: str, show_thread: bool) -> None:
        self._level = level
        self._rows: dict[int, list[Target]] = {}
        kind = "core" if level == "cpu" else level
        members: dict[tuple[int, ...], list[Target]] = {}
        for target in cpus:
            members.setdefault(tuple(_id(target.cpu, part) for part in _PARTS[kind]), []).append(target)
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


def _id(cpu: int, part: str) -> int:
    folder = f"{host.SYS}/devices/system/cpu/cpu{cpu}"
    if part == "N":
        names = (name.removeprefix("node") for name in sysfs.entries(folder) if name.startswith("node"))
        text = next(names, "")
    else:
        text = host.text_of(f"{folder}/topology/{_FILES[part]}")
    return int(text) if text.isdigit() else 0  # A machine with no dies or nodes has one of each.
