"""Arrange a group's members as the kernel can schedule them."""

from __future__ import annotations

from pmutrace.events.event import RAW, Event

# Events of these PMUs can join any group.
_SOFTWARE_PMUS = ("software", "tracepoint", "breakpoint", "tool", "msr", "kprobe", "uprobe", "")
_SLOTS = 0x400
_TOPDOWN_METRICS = range(0x8000, 0x8800, 0x100)


def arrange(members: list[Event]) -> list[list[Event]]:
    """One group for each hardware PMU among `members`, since a group cannot span two."""
    by_pmu: dict[str, list[Event]] = {}
    for event in members:
        by_pmu.setdefault("" if event.pmu in _SOFTWARE_PMUS else event.pmu, []).append(event)
    hardware = [pmu for pmu in by_pmu if pmu]
    if len(hardware) < 2:
        return [_slots_first(members)]
    # In one PMU's group, the software events would count only while that PMU's did.
    if len({frozenset(event.origin for event in events) for events in by_pmu.values()}) > 1:
        members[0].warnings.append(f"a group cannot span PMUs, so it is split among {', '.join(hardware)}")
    return [_slots_first(events) for events in by_pmu.values()]


def needs_slots(event: Event) -> bool:
    """Intel derives its top-down metrics from `slots`, which must lead their group."""
    return event.type == RAW and event.config in _TOPDOWN_METRICS and event.pmu in ("cpu", "cpu_core")


def _slots_first(events: list[Event]) -> list[Event]:
    metrics = [event for event in events if needs_slots(event)]
    slots = next((event for event in events if event.type == RAW and event.config == _SLOTS), None)
    if metrics and slots:
        return [slots, *(event for event in events if event is not slots)]
    for event in metrics:
        event.warnings.append(f"{event.name} opens only in a group that slots leads: {{slots,{event.name}}}")
    return events
