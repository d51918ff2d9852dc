"""Prepare the counters that trace events carry as contexts."""

from __future__ import annotations

import os
import struct

from pmutrace._native import counters as native
from pmutrace.counting import host, kinds, opening
from pmutrace.counting.opening import Refusal
from pmutrace.counting.thread import Part, ThreadCounters, has_direct_reads, software_way
from pmutrace.errors import Error
from pmutrace.events import groups, identity
from pmutrace.events.attr import pack
from pmutrace.events.resolver import resolve
from pmutrace.system import syscalls
from pmutrace.trace.model import Counter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Protocol

    from pmutrace.events.event import Event

    class Context(Protocol):
        """What is needed of control.settings.Context."""

        @property
        def kind(self) -> str: ...
        @property
        def text(self) -> str: ...
        @property
        def field(self) -> str: ...
        @property
        def source(self) -> str: ...


_resolved: dict[str, list[Event]] = {}


def check(context: Context, domain: str) -> Counter:
    """Open a counter and close it again. Raises Error, with the cause, if it cannot be opened."""
    if domain != "kernel":
        return _check_thread([context], [resolve(spec) for spec in missing_leaders([context])])[0]
    fds, counter = open_cpu(context, host.online_cpus())
    for fd in fds.values():
        os.close(fd)
    return counter


def check_thread(contexts: Sequence[Context]) -> tuple[Counter, ...]:
    """Like `check`, for a thread's counters all at once: each may fit the PMU alone, but not together."""
    if missing := missing_leaders(contexts):
        raise Error(f"top-down events count only beside their leader: also add 'perf:thread:{missing[0]}'")
    return _check_thread(contexts, [])


def check_together(of_cpus: Sequence[Context], of_threads: Sequence[Context]) -> None:
    """Open the counters of both domains at once, as a recording does: they share one PMU."""
    fds: list[int] = []
    try:
        for context in {each.source: each for each in of_cpus if each.kind == "counter"}.values():
            fds += open_cpu(context, host.online_cpus())[0].values()
        if counters := [context for context in of_threads if context.kind == "counter"]:
            try:
                check_thread(counters)
            except Error as error:
                if not fds:
                    raise
                while fds:
                    os.close(fds.pop())
                check_thread(counters)
                raise Error(
                    f"{error}; it fits alone, but the kernel's perf:cpu contexts share the PMU"
                ) from None
    finally:
        for fd in fds:
            os.close(fd)


def takes_pmu(context: Context) -> bool:
    return context.kind == "counter" and any(map(kinds.is_core, events_of(context)))


def identity_of(context: Context) -> str:
    return identity.of(events_of(context))


def missing_leaders(contexts: Iterable[Context]) -> list[str]:
    """The spec of `slots`, if these contexts have a top-down event but not `slots` itself."""
    events = [event for context in contexts if context.kind == "counter" for event in events_of(context)]
    if any(map(groups.is_slots, events)):
        return []
    return [groups.slots_spec(event) for event in events if groups.needs_slots(event)][:1]


def watchdog_note() -> str:
    if host.sysctl("nmi_watchdog") != 1:
        return ""
    return "; the NMI watchdog holds one counter, which 'sysctl kernel.nmi_watchdog=0' frees"


def _check_thread(contexts: Sequence[Context], leaders: list[list[Event]]) -> tuple[Counter, ...]:
    slots = _parts([*map(events_of, contexts), *leaders])
    counters = ThreadCounters(len(slots))
    try:
        for group in _groups(slots):
            counters.add(group)
        for context, parts, value in zip(contexts, slots, counters.reader.read(), strict=False):
            for part in parts:
                having = [other.event.name for other in parts if not other.refusal]
                if part.refusal and part.refusal.status == kinds.UNSUPPORTED and having:
                    raise _refused(
                        context, f"{part.event.pmu} lacks it; {having[0]} counts on the other cores"
                    )
                if part.refusal:
                    raise _refused(context, part.refusal.cause)
            if value is None:
                raise _refused(context, opening.LOST_PMU + watchdog_note())
    finally:
        counters.reader.close()
    return tuple(map(_describe, contexts, slots))


def compile_thread(contexts: Sequence[Context]) -> bytes:
    """The recipe that tells the C core how to open these counters on each traced thread, one in each slot."""
    return compile_events([events_of(context) for context in contexts])


def compile_events(slots: Sequence[Sequence[Event]]) -> bytes:
    """A recipe in which each slot is the sum of its events."""
    entries = []
    for number, group in enumerate(_groups(_parts(slots))):
        is_direct = all(kinds.has_register(part.event) for part in group) and has_direct_reads()
        for part in group:
            way = native.WAY_DIRECT if is_direct else software_way(part.event)
            fields = part.slot, number, way, _fallbacks(part.event), pack(part.event)
            entries.append(struct.pack(native.RECIPE_ENTRY_FORMAT, *fields))
    return struct.pack(native.RECIPE_HEADER_FORMAT, len(slots), len(entries)) + b"".join(entries)


def warnings(contexts: Iterable[Context]) -> list[str]:
    """The warnings about these counters' specs, such as for a term that has no effect."""
    found = (text for context in contexts for event in events_of(context) for text in event.warnings)
    return list(dict.fromkeys(found))


def open_cpu(context: Context, cpus: Iterable[int]) -> tuple[dict[int, int], Counter]:
    """Open a pinned, running counter on each of these CPUs. An uncore PMU counts on only some of them."""
    events = events_of(context)
    fds: dict[int, int] = {}
    user_only = False
    if any(map(groups.needs_slots, events)):
        raise _refused(context, "the kernel's events cannot read a top-down group; use perf:thread: or stat")
    try:
        for cpu in cpus:
            here = [event for event in events if event.cpus is None or cpu in event.cpus]
            if len(here) > 1:
                pmus = ", ".join(event.pmu for event in here)
                raise _refused(context, f"it is one counter on each of {pmus}; name one of those PMUs")
            for event in here:
                fds[cpu], narrowed = opening.open_counter(event, -1, cpu, pinned=1, disabled=0, read_format=0)
                user_only |= narrowed
                if not syscalls.read(fds[cpu], 8):
                    raise _refused(context, opening.LOST_PMU + watchdog_note())
        if not fds:
            raise _refused(context, "its PMU is on none of the chosen CPUs; choose more of them")
    except BaseException as error:
        for fd in fds.values():
            os.close(fd)
        if isinstance(error, Refusal):
            raise _refused(context, error.cause) from None
        raise
    return fds, Counter(
        context.field, context.source, "cpu", kinds.PERF_EVENT, user_only, identity.of(events)
    )


def _refused(context: Context, cause: str) -> Error:
    return Error(f"cannot open the counter {context.text!r}: {cause}")


def events_of(context: Context) -> list[Event]:
    """The counter's event, or one for each PMU that has it."""
    if context.source not in _resolved:
        events = resolve(context.source)
        if len(kinds.by_counter(events)) > 1:
            raise _refused(
                context, f"it names {len(events)} events, and a context holds one; give each its own"
            )
        if events[0].tool:
            raise _refused(
                context, "the kernel has no counter for it; use task-clock, or the events' timestamps"
            )
        _resolved[context.source] = events
    return _resolved[context.source]


def _parts(slots: Sequence[Sequence[Event]]) -> list[list[Part]]:
    return [[Part(event, slot) for event in events] for slot, events in enumerate(slots)]


def _groups(slots: list[list[Part]]) -> list[list[Part]]:
    """One group for each hardware PMU, because a group counts only while all its members are on the PMU."""
    by_pmu: dict[str, list[Part]] = {}
    for parts in slots:
        for part in parts:
            by_pmu.setdefault(kinds.shared_pmu(part.event), []).append(part)
    return [sorted(parts, key=lambda part: groups.rank(part.event)) for parts in by_pmu.values()]


def _fallbacks(event: Event) -> int:
    flags = 0 if kinds.must_stay_grouped(event) else native.RECIPE_MAY_LEAVE_GROUP
    if kinds.is_kernel_only(event):
        if event.exclude_kernel:
            flags |= native.RECIPE_ALWAYS_ZERO
    elif not (event.exclude_kernel or event.exclude_user):
        flags |= native.RECIPE_MAY_NARROW
    return flags


def _describe(context: Context, parts: list[Part]) -> Counter:
    for part in parts:
        if part.refusal:
            return Counter(
                context.field, context.source, "thread", f"{part.refusal.status}: {part.refusal.cause}"
            )
    # The clocks include time in kernel mode even when kernel mode is excluded.
    user_only = any(part.user_only and not kinds.is_clock(part.event) for part in parts)
    return Counter(context.field, context.source, "thread", parts[0].source, user_only, identity_of(context))
