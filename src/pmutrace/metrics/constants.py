"""The facts about a machine that a formula names with '#'."""

from __future__ import annotations

import os

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import vendor
from pmutrace.system import sysfs

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from pmutrace.events.machine import Machine

NAMES = (
    *("smt_on", "core_wide", "has_pmem", "slots", "system_tsc_freq", "target_cpu"),
    *("num_cpus", "num_cpus_online", "num_cores", "num_dies", "num_packages"),
)
# CPUs are in the same package, die or core if these topology files are equal.
_PARTS = {
    "num_packages": ("physical_package_id",),
    "num_dies": ("physical_package_id", "die_id"),
    "num_cores": ("physical_package_id", "die_id", "cluster_id", "core_id"),
}


def value(name: str, machine: Machine, cpus: Sequence[int], pmu: str) -> float | None:
    """The constant's value, or None if it is unknown here. `cpus` are those of -a or -C, if any."""
    folder, name = f"{machine.root}/devices/system/cpu", name.lower()
    match name:
        case "smt_on":
            return sysfs.read(f"{folder}/smt/active") == "1"
        case "core_wide":
            siblings = (sysfs.read(f"{folder}/cpu{cpu}/topology/thread_siblings_list") or "" for cpu in cpus)
            return bool(cpus) and {c for text in siblings for c in sysfs.parse_ranges(text)} <= set(cpus)
        case "target_cpu":
            return bool(cpus)
        case "has_pmem":
            return os.path.exists(f"{machine.root}/firmware/acpi/tables/NFIT")
        case "slots":
            cores = (core for core in machine.cores if pmu in ("", core.name))
            return next((core.number("caps/slots") for core in cores), None) or None
        case "system_tsc_freq":
            return _tsc_frequency(machine)
        case "num_cpus":
            present = sysfs.read(f"{folder}/present")
            return max(sysfs.parse_ranges(present)) + 1 if present else None
        case "num_cpus_online":
            return len(sysfs.online_cpus(machine.root))
        case _ if name in _PARTS:
            places = {
                tuple(sysfs.read(f"{folder}/cpu{cpu}/topology/{file}") for file in _PARTS[name])
                for cpu in sysfs.online_cpus(machine.root)
            }
            return None if any(place[0] is None for place in places) else len(places)
    hint = did_you_mean(name, NAMES) or f"there are {', '.join(NAMES)}"
    raise Error(f"unknown constant '#{name}': {hint}")


def is_cpu(wanted: str, cpuid: str | None) -> bool:
    """Whether the CPU is that model. An Arm core must also have at least that variant and revision."""
    if not cpuid:
        return False
    if "-" in wanted or "-" in cpuid:
        from pmutrace.events import perfjson

        return perfjson.matches(wanted, cpuid)
    keys = vendor.cpu_keys(wanted)
    return bool(keys) and keys == vendor.cpu_keys(cpuid) and int(cpuid, 16) >= int(wanted, 16)


def _tsc_frequency(machine: Machine) -> float | None:
    if kilohertz := sysfs.read(f"{machine.root}/devices/system/cpu/cpu0/tsc_freq_khz"):
        return float(kilohertz) * 1e3
    # On x86 the kernel derives its BogoMIPS from the TSC's frequency: two for each MHz.
    facts = sysfs.read("/proc/cpuinfo") if machine.is_local else None
    bogomips = (facts or "").partition("\nbogomips")[2].partition("\n")[0].strip("\t :")
    return float(bogomips) / 2 * 1e6 if bogomips else None
