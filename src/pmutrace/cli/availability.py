"""Find out whether a listed event opens for this user, by opening it."""

from __future__ import annotations

import os

from pmutrace.counting.block import count
from pmutrace.counting.kinds import CONTEXT_SWITCHES, UNSUPPORTED, is_clock, is_software
from pmutrace.counting.opening import Refusal, open_counter
from pmutrace.errors import Error
from pmutrace.events import catalog, groups
from pmutrace.events.catalog import Entry
from pmutrace.events.event import Event
from pmutrace.events.machine import Machine
from pmutrace.events.resolver import resolve_on
from pmutrace.tuples import NamedTuple

OPENS = "opens"


class Verdict(NamedTuple):
    status: str  # OPENS, or a reading's status
    note: str = ""


class Prober:
    """Tries events, and remembers the answer for tracepoints."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._of_tracepoints: dict[bool, Verdict] = {}

    def verdict(self, entry: Entry) -> Verdict:
        if entry.kind not in (catalog.TRACEPOINT, catalog.SYSCALL):
            return self.of_spec(entry.name)
        # Closing a tracepoint takes the kernel tens of milliseconds, so we do not try each. All tracepoints
        # of system calls need the same permission, and so do all the others. The first of each sort answers
        # for the rest.
        spec = entry.name if entry.kind == catalog.TRACEPOINT else f"syscalls:sys_enter_{entry.name}"
        is_syscall = spec.startswith("syscalls:")
        if is_syscall not in self._of_tracepoints:
            self._of_tracepoints[is_syscall] = self.of_spec(spec)
        return self._of_tracepoints[is_syscall]

    def of_spec(self, spec: str) -> Verdict:
        try:
            events = resolve_on(self._machine, spec)
            # The instances of an uncore PMU are alike, so one is enough. Each kind of core must be tried.
            narrowed, lacking = self._open_each(events[:1] if events[0].uncore else events)
        except Refusal as refusal:
            return _by_other_means(events[0]) or Verdict(refusal.status, refusal.cause)
        except Error as error:
            return Verdict(UNSUPPORTED, str(error).partition("\n")[0])
        notes = [f"the cores of {pmu} lack it" for pmu in lacking]
        if narrowed:
            notes.append("for this user it counts user space only")
        return Verdict(OPENS, "; ".join(notes))

    def _open_each(self, events: list[Event]) -> tuple[bool, list[str]]:
        """Returns whether kernel mode had to be left out, and the PMUs of the cores that lack the event."""
        narrowed, lacking = False, list[str]()
        for event in events:
            try:
                narrowed |= self._open(event)
            except Refusal as refusal:
                if refusal.status != UNSUPPORTED or len(lacking) == len(events) - 1:
                    raise
                lacking.append(event.pmu)
        return narrowed, lacking

    def _open(self, event: Event) -> bool:
        """Open and close one event. Returns whether kernel mode had to be left out."""
        if event.tool:
            return False
        needs_slots = groups.needs_slots(event) and self._machine.alias(
            self._machine.pmus[event.pmu], "slots"
        )
        group = [*resolve_on(self._machine, f"{event.pmu}/slots/"), event] if needs_slots else [event]
        pid, cpu = (-1, event.cpus[0]) if event.uncore and event.cpus else (0, -1)
        fds: list[int] = []
        try:
            for member in group:
                fd, narrowed = open_counter(member, pid, cpu, *fds[:1], disabled=1)
                fds.append(fd)
        finally:
            for fd in fds:
                os.close(fd)
        return narrowed and not is_clock(event)  # A clock counts kernel mode even when that is excluded.


def _by_other_means(event: Event) -> Verdict | None:
    """The verdict for context switches, which `count` can get even if their counter does not open."""
    if not is_software(event, CONTEXT_SWITCHES):
        return None
    try:
        with count(event.name) as counts:
            pass
    except Error:
        return None
    reading = counts[event.name]
    return None if reading.value is None else Verdict(OPENS, reading.note)
