"""The machine that a spec is resolved for: this one, or another that a sysfs folder describes."""

from __future__ import annotations

import os

from pmutrace.errors import Error
from pmutrace.events.event import Event
from pmutrace.system import sysfs
from pmutrace.system.sysfs import Alias, Damaged, Pmu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.events.globs import Index
    from pmutrace.events.vendor import Table

# These PMUs have a cpumask like uncore PMUs, but they can count one task.
_TASK_PMUS = ("arm_spe", "cs_etm", "ibs_")


class Machine:
    """A machine's PMUs, tables and tracepoints. It caches what it reads, so make a new one to see changes."""

    def __init__(self, root: str | os.PathLike[str] | None = None, cpuid: str | None = None) -> None:
        if not isinstance(root, str | os.PathLike | None) or not isinstance(cpuid, str | None):
            raise Error("sysfs is a folder's path, and cpuid a string such as 'GenuineIntel-6-8F-8'")
        self.is_local = root is None
        self.root = "/sys" if root is None else os.fspath(root)
        self.cpuid = cpuid
        if root is not None and not os.path.isdir(self.root):
            raise Error(f"the sysfs root {self.root!r} is not a folder: give a copy of a machine's /sys")
        self._pmus: dict[str, Pmu] | None = None
        self._cores: list[Pmu] | None = None
        self._cpuids: dict[int, str | None] = {}
        self._tables: dict[str | None, Table] = {}
        self._index: Index | None = None
        self._tracepoints: list[tuple[str, str]] | None = None

    @property
    def pmus(self) -> dict[str, Pmu]:
        if self._pmus is None:
            self._pmus = sysfs.pmus(self.root)
        return self._pmus

    @property
    def cores(self) -> list[Pmu]:
        """The PMUs of the CPU's cores: one for each kind of core."""
        if self._cores is None:
            only = self.pmus.get("cpu")
            self._cores = [only] if only else [pmu for pmu in self.pmus.values() if pmu.is_core]
        return self._cores

    @property
    def is_hybrid(self) -> bool:
        return len(self.cores) > 1

    def pmu_of_type(self, number: int) -> Pmu | None:
        for pmu in self.pmus.values():
            try:
                if pmu.type == number:
                    return pmu
            except Damaged:
                continue
        return None

    def cpuid_of(self, pmu: Pmu | None) -> str | None:
        """The CPU model behind a PMU. Arm machines can mix models."""
        if self.cpuid is not None or not self.is_local:
            return self.cpuid
        from pmutrace.events import vendor

        cpus = pmu.cpus() if pmu and self.is_hybrid and pmu.is_core else None
        cpu = cpus[0] if cpus else 0
        if cpu not in self._cpuids:
            self._cpuids[cpu] = vendor.local_cpuid(cpu)
        return self._cpuids[cpu]

    def table(self, pmu: Pmu | None = None) -> Table:
        """The vendor's names, loaded on first use."""
        cpuid = self.cpuid_of(pmu)
        if cpuid not in self._tables:
            from pmutrace.events import vendor

            if folder := os.environ.get(vendor.TABLES_VARIABLE):
                from pmutrace.events import perfjson

                self._tables[cpuid] = vendor.load(cpuid, perfjson.rows_for(folder, cpuid))
            else:
                self._tables[cpuid] = vendor.load(cpuid)
        return self._tables[cpuid]

    def alias(self, pmu: Pmu, name: str) -> Alias | None:
        """A PMU's event of that name, in any letter case: the kernel's, or else the vendor's."""
        return pmu.alias(name) or self._vendor_alias(pmu, name)

    def _vendor_alias(self, pmu: Pmu, name: str) -> Alias | None:
        from pmutrace.events import vendor

        return next((row.alias() for row in self.table(pmu).find(name) if vendor.serves(row.pmu, pmu)), None)

    def pmus_with(self, name: str) -> list[Pmu]:
        """The PMUs that have an event of that name. One whose events cannot be listed has none."""
        found = []
        for pmu in self.pmus.values():
            try:
                if name.lower() in pmu.alias_names() or self._vendor_alias(pmu, name):
                    found.append(pmu)
            except Damaged:
                continue
        return found

    def event_names(self, pmu: Pmu) -> list[str]:
        from pmutrace.events import vendor

        rows = self.table(pmu).rows()
        return [*pmu.alias_names().values(), *(row.name for row in rows if vendor.serves(row.pmu, pmu))]

    def tracefs(self) -> str:
        if not self.is_local:
            folders = (f"{self.root}/kernel/tracing", f"{self.root}/kernel/debug/tracing")
            return next((folder for folder in folders if os.path.isdir(f"{folder}/events")), folders[0])
        from pmutrace.system import tracefs

        return tracefs.root()

    def tracepoints(self) -> list[tuple[str, str]]:
        if self._tracepoints is None:
            from pmutrace.system import tracefs

            self._tracepoints = tracefs.tracepoints(self.tracefs())
        return self._tracepoints

    def tracepoint_index(self) -> Index:
        if self._index is None:
            from pmutrace.events.globs import Index

            self._index = Index(self.tracepoints())
        return self._index


def event_on(pmu: Pmu, **attributes: object) -> Event:
    uncore = pmu.has("cpumask") and not pmu.name.startswith(_TASK_PMUS)
    return Event(pmu=pmu.name, cpus=pmu.cpus(), uncore=uncore, **attributes)
