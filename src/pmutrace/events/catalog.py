"""Every event name that a machine has."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.events import gauges, generic, vendor
from pmutrace.events.machine import Machine
from pmutrace.system.sysfs import Damaged

HARDWARE, SOFTWARE, TOOL, GAUGE, CACHE = "hardware", "software", "tool", "gauge", "cache"
PMU, VENDOR, TRACEPOINT, SYSCALL, FORM = "pmu", "vendor", "tracepoint", "syscall", "form"
NAMED_KINDS = (HARDWARE, SOFTWARE, TOOL, CACHE, PMU, VENDOR, TRACEPOINT)
KINDS = (*NAMED_KINDS, GAUGE, FORM)

_FORMS = (
    ("rNNN", "the core's raw event code, in hex"),
    ("TYPE:CONFIG", "an attr's type and config, as numbers"),
    ("mem:ADDR[/LEN][:rwx]", "a hardware breakpoint"),
    ("{EVENT,EVENT}", "a group, which is counted together"),
    ("EVENT:MODIFIERS", "such as u for user space, k for the kernel and p for precision"),
)


class Entry:
    """An event's name, a system call's, or a form in which to write events."""

    __slots__ = ("aliases", "description", "kind", "name")

    def __init__(self, kind: str, name: str, aliases: tuple[str, ...] = (), description: str = "") -> None:
        self.kind, self.name, self.aliases, self.description = kind, name, aliases, description


def names(machine: Machine | None = None) -> list[str]:
    """Each name and alias, for completion and suggestions. What cannot be read is left out."""
    return _spellings(entries(machine or Machine(), [], NAMED_KINDS))


def generic_names() -> list[str]:
    """The names and aliases of the counters that mean the same on every machine."""
    return _spellings([entry for entry in _generic() if entry.kind != TOOL])


def _spellings(found: list[Entry]) -> list[str]:
    return list(dict.fromkeys(name for entry in found for name in (entry.name, *entry.aliases)))


def entries(machine: Machine, problems: list[str], kinds: tuple[str, ...] = KINDS) -> list[Entry]:
    """The events, in order of kind. Why a part could not be read is added to `problems`."""
    found = _generic()
    sources = {
        PMU: _from_sysfs,
        VENDOR: _from_tables,
        TRACEPOINT: _tracepoints,
        SYSCALL: _syscalls,
        GAUGE: _gauges,
        FORM: _forms,
    }
    for kind, source in sources.items():
        try:
            found += source(machine, problems) if kind in kinds else []
        except Error as error:
            problems.append(str(error))
    return [entry for entry in found if entry.kind in kinds]


def _generic() -> list[Entry]:
    found = []
    for kind, table in ((HARDWARE, generic.HARDWARE_NAMES), (SOFTWARE, generic.SOFTWARE_NAMES)):
        for name, *aliases in table:
            aliases += [other for other, key in generic.OTHER_SPELLINGS.items() if key == generic.exact(name)]
            found.append(Entry(kind, name, tuple(aliases)))
    found += [Entry(TOOL, name) for name in generic.TOOLS]
    return found + [Entry(CACHE, name) for name in generic.cache_names().values()]


def _from_sysfs(machine: Machine, problems: list[str]) -> list[Entry]:
    found = []
    for pmu in machine.pmus.values():
        try:
            for name in pmu.alias_names().values():
                found.append(Entry(PMU, f"{pmu.name}/{name}/", () if generic.exact(name) else (name,)))
        except Damaged as damage:
            problems.append(str(damage))
    return found


def _from_tables(machine: Machine, problems: list[str]) -> list[Entry]:
    found: dict[str, Entry] = {}
    for table in dict.fromkeys(machine.table(core) for core in (None, *machine.cores)):
        rows = table.rows()
        units = {row.pmu for row in rows}
        present = {unit for unit in units if any(vendor.serves(unit, pmu) for pmu in machine.pmus.values())}
        for row in rows:
            if row.pmu in present:
                found.setdefault(row.name, Entry(VENDOR, row.name, description=row.description))
    return [found[name] for name in sorted(found)]


def _tracepoints(machine: Machine, problems: list[str]) -> list[Entry]:
    return [Entry(TRACEPOINT, ":".join(pair)) for pair in machine.tracepoints()]


def _syscalls(machine: Machine, problems: list[str]) -> list[Entry]:
    names = (name for subsystem, name in machine.tracepoints() if subsystem == "syscalls")
    return [
        Entry(SYSCALL, name.removeprefix("sys_enter_")) for name in names if name.startswith("sys_enter_")
    ]


def _gauges(machine: Machine, problems: list[str]) -> list[Entry]:
    return [Entry(GAUGE, name, description=text) for name, text in gauges.DESCRIPTIONS.items()]


def _forms(machine: Machine, problems: list[str]) -> list[Entry]:
    found = [Entry(FORM, form, description=meaning) for form, meaning in _FORMS]
    found.append(
        Entry(FORM, "pmu/TERM=VALUE,.../", description="an event of one PMU; also pmu/EVENT/, pmu/rNNN/")
    )
    for pmu in machine.pmus.values():
        try:
            formats = [f"{name} ({pmu.format(name)})" for name in pmu.format_names()]
            found.append(
                Entry(FORM, f"{pmu.name}/.../", description=", ".join([f"type {pmu.type}", *formats]))
            )
        except Damaged as damage:
            problems.append(str(damage))
    return found
