"""Look up the names that CPU vendors give their events.

A table is text, one event a line, so that finding a name needs no parsing. tables/README.md has the format.
"""

from __future__ import annotations

import os

from pmutrace.system import sysfs
from pmutrace.system.sysfs import Alias, Pmu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

FORMAT = "# pmutrace event table 1"
# Set by --event-tables, so that the processes that a command starts read the same tables.
TABLES_VARIABLE = "PMUTRACE_EVENT_TABLES"
METRICS_FORMAT = "# pmutrace metric table 1"
CORE = ""

_FOLDER = os.path.join(os.path.dirname(__file__), "tables")
_MIDR_VARIANT_AND_REVISION = 0x00F0000F


class Row:
    """One line of a table. `pmu` is CORE, a PMU's name, or the name that several instances share."""

    __slots__ = ("description", "name", "per_package", "pmu", "scale", "terms", "unit")

    def __init__(
        self,
        name: str,
        pmu: str,
        terms: str,
        scale: str = "",
        unit: str = "",
        per_package: str = "",
        description: str = "",
    ) -> None:
        self.name, self.pmu, self.terms = name, pmu, terms
        self.scale, self.unit, self.per_package, self.description = scale, unit, per_package, description

    def line(self) -> str:
        cells = (self.name, self.pmu, self.terms, self.scale, self.unit, self.per_package, self.description)
        return "\t".join(" ".join(cell.split()) for cell in cells).rstrip("\t")

    def alias(self) -> Alias:
        alias = Alias(self.name, self.terms, "")
        alias.scale, alias.unit = float(self.scale or 1), self.unit
        alias.per_package, alias.description = bool(self.per_package), self.description
        return alias


class Definition:
    """One line of a table of metrics. `groups` has ';' between names, and `pmu` is CORE or a kind of core."""

    __slots__ = ("constraint", "description", "formula", "groups", "name", "pmu", "scale", "unit")

    def __init__(
        self,
        name: str,
        formula: str,
        groups: str = "",
        scale: str = "",
        unit: str = "",
        pmu: str = CORE,
        constraint: str = "",
    ) -> None:
        self.name, self.formula, self.groups, self.scale, self.unit = name, formula, groups, scale, unit
        self.pmu, self.constraint, self.description = pmu, constraint, ""

    def line(self) -> str:
        cells = (self.name, self.formula, self.groups, self.scale, self.unit, self.pmu, self.constraint)
        return "\t".join(" ".join(cell.split()) for cell in cells).rstrip("\t")


class Table:
    def __init__(self, text: str) -> None:
        self._text = f"\n{text}\n"
        self._found: dict[str, list[Row]] = {}

    def __bool__(self) -> bool:
        return len(self._text) > 2

    def find(self, name: str) -> list[Row]:
        if name not in self._found:
            self._found[name] = self.containing(f"\n{name.lower()}\t")
        return self._found[name]

    def containing(self, needle: str) -> list[Row]:
        rows, text, at = [], self._text, 0
        while (at := text.find(needle, at)) >= 0:
            start, at = text.rfind("\n", 0, at + 1) + 1, text.index("\n", at + 1)
            rows.append(Row(*text[start:at].split("\t")))
        return rows

    def rows(self) -> list[Row]:
        return [Row(*line.split("\t")) for line in self._text.split("\n") if "\t" in line]


def serves(unit: str, pmu: Pmu) -> bool:
    """Whether a table's rows for `unit` are events of `pmu`."""
    if unit == CORE:
        return pmu.is_core
    if "," in unit:
        # HiSilicon numbers each part: hisi_sccl,l3c stands for hisi_sccl3_l3c0.
        unnumbered = [part.rstrip("0123456789") for part in pmu.name.split("_")]
        return unnumbered == unit.replace(",", "_").split("_")
    return sysfs.is_instance(pmu.name, unit)


def load(cpuid: str | None, own_rows: Iterable[Row] = ()) -> Table:
    """The table for a CPU, which is empty for an unknown one. The user's own rows come first."""
    built_in = _built_in(cpuid) if cpuid else ""
    return Table("".join(f"{row.line()}\n" for row in own_rows) + built_in)


def metrics(cpuid: str | None) -> list[Definition]:
    lines = _built_in(cpuid, ".metrics").splitlines()[1:] if cpuid else []
    return [Definition(*line.split("\t")) for line in lines]


def cpu_keys(cpuid: str) -> list[str]:
    """The index's keys for a CPU, the most exact first."""
    cpuid = cpuid.strip().lower()
    try:
        if "-" not in cpuid:
            return [f"{int(cpuid, 16) & ~_MIDR_VARIANT_AND_REVISION:#x}"]
        maker, family, model, *stepping = cpuid.split("-")
        key = f"{maker}-{int(family)}-{int(model, 16):x}"
        return [*(f"{key}-{int(number, 16):x}" for number in stepping[:1]), key]
    except ValueError:
        return []


def local_cpuid(cpu: int = 0) -> str | None:
    """This machine's CPU as perf names it: Arm's main ID register, or as in GenuineIntel-6-8F-8."""
    if midr := sysfs.read(f"/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"):
        return midr
    facts = {}
    try:
        with open("/proc/cpuinfo", "rb", buffering=0) as file:
            # A short read spares the kernel from describing every CPU.
            for line in file.read(512).decode(errors="replace").splitlines():
                key, _, value = line.partition(":")
                facts[key.strip()] = value.strip()
        stepping = f"-{int(facts['stepping']):X}" if facts.get("stepping", "").isdecimal() else ""
        return f"{facts['vendor_id']}-{facts['cpu family']}-{int(facts['model']):X}{stepping}"
    except (OSError, KeyError, ValueError):
        return None


def _built_in(cpuid: str, kind: str = "") -> str:
    import zlib

    with open(f"{_FOLDER}/index.tsv", "rb") as file:
        index = file.read().decode()
    for key in cpu_keys(cpuid):
        if model := index.partition(f"\n{key}\t")[2].partition("\n")[0]:
            if kind and not os.path.exists(f"{_FOLDER}/{model}{kind}.tsv.gz"):
                break
            with open(f"{_FOLDER}/{model}{kind}.tsv.gz", "rb") as file:
                return zlib.decompress(file.read(), wbits=31).decode()
    return ""
