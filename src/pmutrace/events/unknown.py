"""Explain why a name is not an event, and suggest what may have been meant."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import catalog, generic, pmus
from pmutrace.events.machine import Machine
from pmutrace.syntax.specs import Selector, is_hex, is_number
from pmutrace.system.sysfs import Damaged

_SEE_LIST = "'pmutrace list' shows the events"


def error(selector: Selector, machine: Machine) -> Error:
    word, name = selector.subject, selector.subject.text
    if pair := generic.impossible_pair(name):
        return word.error(f"the cache {pair[0]} has no {pair[1]}", "'pmutrace list cache' shows the pairs")
    if rows := machine.table().find(name):
        needed = f"PMU {rows[0].pmu!r}" if rows[0].pmu else "hardware PMU"
        hint = "'pmutrace doctor' may say why" if machine.is_local else "check the sysfs folder"
        return word.error(f"{name!r} is an event of this CPU, but the machine has no {needed}", hint)
    if selector.terms is None and pmus.matching(machine, name) and "*" not in name:
        return word.error(f"{name!r} is a PMU, not an event", f"write {name}/EVENT/ or {name}/TERM=VALUE/")
    if is_number(name) or (is_hex(name) and not name.isalpha()):
        hint = f"a raw code is written r{name.removeprefix('0x')}, and a numeric event TYPE:CONFIG"
        return word.error(f"unknown event {name!r}", hint)
    if name.startswith("r0x") and is_hex(name[3:]):
        return word.error(f"unknown event {name!r}", f"outside slashes a raw code is written r{name[3:]}")
    known = catalog.names(machine)
    known += [spelling.partition(":")[2] for spelling in known if ":" in spelling]
    details = _unsearched(machine)
    if selector.terms is None:
        return word.error(f"unknown event {name!r}", did_you_mean(name, known) or _SEE_LIST, *details)
    hint = did_you_mean(name, machine.pmus) or did_you_mean(name, known)
    if name == "cpu":
        cores = " or ".join(repr(pmu.name) for pmu in machine.cores)
        hint = f"did you mean {cores}?" if cores else "this machine has no hardware PMU"
    return word.error(f"unknown PMU or event {name!r}", hint, f"PMUs: {_families(machine)}", *details)


def _families(machine: Machine) -> str:
    families: dict[str, list[str]] = {}
    for name in machine.pmus:
        families.setdefault(name.rstrip("0123456789"), []).append(name)
    return (
        ", ".join(f"{stem}*" if len(names) > 2 else ", ".join(names) for stem, names in families.items())
        or "none"
    )


def _unsearched(machine: Machine) -> list[str]:
    """Notes on the sources of names that could not be searched."""
    notes = []
    cpuid = machine.cpuid_of(None)
    if not machine.table():
        if cpuid:
            notes.append(f"no table of vendor names knows the CPU {cpuid!r}; --event-tables takes newer ones")
        elif not machine.is_local:
            notes.append("vendor names need a cpuid, such as GenuineIntel-6-8F-8")
    for pmu in machine.pmus.values():
        try:
            pmu.alias_names()
        except Damaged as damage:
            notes.append(str(damage))
    try:
        machine.tracepoints()
    except Error as reason:
        notes.append(f"if it is a tracepoint: {reason}")
    return notes
