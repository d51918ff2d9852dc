"""Look up the definitions of a machine's metrics: the user's, the vendor's, then the built-in ones."""

from __future__ import annotations

import os

from pmutrace.events import vendor
from pmutrace.events.vendor import Definition
from pmutrace.metrics import builtin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.events.machine import Machine

GENERIC_GROUP = "Generic"
# What each vendor calls the first level of its top-down method.
TOPDOWN_GROUPS = ("TopdownL1", "Topdown_L1", "PipelineL1")


class Definitions:
    """On a CPU with several kinds of core, a name has a definition for each kind."""

    def __init__(self, machine: Machine) -> None:
        self._by_name: dict[str, dict[str, Definition]] = {}
        cores = {machine.cpuid_of(pmu): pmu.name for pmu in machine.cores} or {machine.cpuid_of(None): ""}
        folder = os.environ.get(vendor.TABLES_VARIABLE)
        for cpuid, core in cores.items():
            found = vendor.metrics(cpuid)
            if folder:
                from pmutrace.events import perfjson

                found += perfjson.metrics_for(folder, cpuid)
            for definition in found:
                if len(cores) > 1 and not definition.pmu:
                    definition.pmu = core
                if not definition.pmu.startswith("cpu_") or definition.pmu in machine.pmus:
                    self._by_name.setdefault(builtin.key(definition.name), {})[definition.pmu] = definition
        for name, formula in builtin.FORMULAS.items():
            self._by_name.setdefault(name, {"": Definition(name, formula, groups=GENERIC_GROUP)})

    def all(self) -> list[Definition]:
        return [definition for name in sorted(self._by_name) for definition in self.named(name)]

    def named(self, name: str) -> list[Definition]:
        """The larger cores come first. `PMU/NAME/` chooses one kind."""
        pmu = ""
        if name.count("/") == 2 and name.endswith("/"):
            pmu, name, _ = name.split("/")
        found = self._by_name.get(builtin.key(name), {}).values()
        return sorted((d for d in found if pmu in ("", d.pmu)), key=lambda d: d.pmu == "cpu_atom")

    def in_group(self, group: str) -> list[Definition]:
        wanted = builtin.key(group)
        names = (n for n, found in self._by_name.items() if any(_is_in(d, wanted) for d in found.values()))
        return [d for name in sorted(names) for d in self.named(name) if _is_in(d, wanted)]

    def groups(self) -> dict[str, list[str]]:
        """Each group's metrics, by name."""
        members: dict[str, dict[str, None]] = {}
        for definition in self.all():
            for group in filter(None, definition.groups.split(";")):
                members.setdefault(group, {})[definition.name] = None
        return {group: list(members[group]) for group in sorted(members, key=str.lower)}


def _is_in(definition: Definition, group: str) -> bool:
    return bool(group) and group in builtin.key(definition.groups).split(";")
