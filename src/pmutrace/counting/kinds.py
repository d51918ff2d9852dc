"""Classify events by how they can be counted."""

from __future__ import annotations

from pmutrace.counting import host
from pmutrace.errors import Error
from pmutrace.events import groups
from pmutrace.events.event import BREAKPOINT, HARDWARE, HW_CACHE, RAW, SOFTWARE, TRACEPOINT, Event

COUNTED, ESTIMATED, NOT_COUNTED = "counted", "estimated", "not-counted"
UNSUPPORTED, DENIED = "unsupported", "denied"
# Where a count comes from.
PERF_EVENT, SWITCH_RECORDS, GETRUSAGE = "perf_event", "switch records", "getrusage"

CORE_TYPES = (HARDWARE, HW_CACHE, RAW)

CPU_CLOCK, TASK_CLOCK, PAGE_FAULTS, CONTEXT_SWITCHES, MIGRATIONS, MINOR_FAULTS, MAJOR_FAULTS = range(7)
ALIGNMENT_FAULTS, EMULATION_FAULTS, DUMMY, BPF_OUTPUT, CGROUP_SWITCHES = range(7, 12)


def is_software(event: Event, *configs: int) -> bool:
    return event.type == SOFTWARE and event.config in configs and not event.tool


def is_clock(event: Event) -> bool:
    return is_software(event, CPU_CLOCK, TASK_CLOCK)


def is_kernel_only(event: Event) -> bool:
    """Whether it happens only in kernel mode. With exclude_kernel, such an event opens but always reads 0."""
    if event.type == TRACEPOINT:
        # System call tracepoints and uprobes fire with the registers of user mode.
        subsystem, name = event.tracepoint or ("", "")
        return subsystem != "syscalls" and f":{subsystem}/{name} " not in _uprobe_events()
    return is_software(event, CONTEXT_SWITCHES, MIGRATIONS, CGROUP_SWITCHES)


def _uprobe_events() -> str:
    from pmutrace.system import tracefs

    try:
        return host.text_of(f"{tracefs.root()}/uprobe_events")
    except Error:
        return ""


def is_core(event: Event) -> bool:
    """Whether it takes one of the CPU's own counters."""
    return event.type in CORE_TYPES or (event.type > BREAKPOINT and event.pmu in host.core_pmus())


def has_register(event: Event) -> bool:
    """Whether user space can read its count from the CPU. Only the kernel can compute a top-down count."""
    return is_core(event) and not (groups.is_slots(event) or groups.needs_slots(event))


def must_stay_grouped(event: Event) -> bool:
    return event.group is not None and "W" not in event.modifiers


def bind_members(events: list[Event]) -> list[Event]:
    """A software event counts only where its group can, so give it the CPUs of the group's core PMU."""
    cpus = {event.leader: event.cpus for event in events if event.cpus is not None and not event.uncore}
    for event in events:
        if event.cpus is None:
            event.cpus = cpus.get(event.leader)
    return events


def by_counter(events: list[Event]) -> list[list[int]]:
    """For each counter that the user named, the indices of its events: one for each PMU that has it."""
    counters: dict[tuple[int, str], list[int]] = {}
    for index, event in enumerate(events):
        counters.setdefault((event.origin, event.label), []).append(index)
    return sorted(counters.values(), key=lambda indices: events[indices[0]].origin)


def shared_pmu(event: Event) -> str:
    """The PMU whose counters it competes for, or "" for an event that is never multiplexed."""
    if is_core(event) or event.uncore:
        return event.pmu or "cpu"
    return ""
