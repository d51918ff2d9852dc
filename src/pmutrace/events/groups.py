"""Arrange a group's members as the kernel can schedule them."""

from __future__ import annotations

from pmutrace.events.event import BREAKPOINT, HARDWARE, HW_CACHE, RAW, Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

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
    # Software events get their own group. In one PMU's group, they would count only while that PMU does.
    if len({frozenset(event.origin for event in events) for events in by_pmu.values()}) > 1:
        members[0].warnings.append(f"a group cannot span PMUs, so it is split among {', '.join(hardware)}")
    return [_slots_first(events) for events in by_pmu.values()]


def needs_slots(event: Event) -> bool:
    """Intel derives its top-down metrics from `slots`, which must lead their group."""
    return event.type == RAW and event.config in _TOPDOWN_METRICS and event.pmu in ("cpu", "cpu_core")


def is_slots(event: Event) -> bool:
    return event.type == RAW and event.config == _SLOTS and event.pmu in ("cpu", "cpu_core")


def slots_spec(member: Event) -> str:
    """The leader that a top-down event needs. It counts in the same modes."""
    return f"{member.pmu}/slots/" + "".join(letter for letter in member.modifiers if letter in "ukhGHI")


def rank(event: Event) -> int:
    """For sorting a group: `slots`, then the events that need it, then the rest."""
    return 0 if is_slots(event) else 1 if needs_slots(event) else 2


def is_of_core(event: Event) -> bool:
    return event.type in (HARDWARE, HW_CACHE, RAW) or (
        event.type > BREAKPOINT and not event.uncore and event.pmu not in _SOFTWARE_PMUS
    )


def _slots_first(events: list[Event]) -> list[Event]:
    metrics = [event for event in events if needs_slots(event)]
    slots = next((event for event in events if event.type == RAW and event.config == _SLOTS), None)
    if metrics and slots:
        return [slots, *(event for event in events if event is not slots)]
    return events


def lead_by_slots(events: list[Event], resolve: Callable[[str], list[Event]]) -> list[Event]:
    """The events to open, with each top-down event in a group that `slots` leads, as in perf.

    Those outside braces share one group. `slots` is added where it is missing.
    """
    groups: dict[object, list[Event]] = {}
    for event in events:
        is_loose = event.group is None and rank(event) < 2
        groups.setdefault(slots_spec(event) if is_loose else event.leader, []).append(event)
    origin, arranged = max(event.origin for event in events), list[Event]()
    for members in groups.values():
        if topdown := next(filter(needs_slots, members), None):
            if not any(map(is_slots, members)):
                origin += 1
                members.append(resolve(slots_spec(topdown))[0].replace(origin=origin, group=topdown.group))
            members.sort(key=rank)
        for event in members:
            event.leader = len(arranged)
        arranged += members
    return arranged
