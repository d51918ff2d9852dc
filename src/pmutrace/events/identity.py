"""A counter's identity: its encoding and its modes, whatever its spelling or label.

It is text that traces and baselines store, so it holds nothing that changes from boot to boot, such as a
PMU's type or a tracepoint's id. Two counts may be added or compared only if their identities are equal.
"""

from __future__ import annotations

from pmutrace.events import generic
from pmutrace.events.event import BREAKPOINT, HARDWARE, HW_CACHE, PMU_TYPE_SHIFT, SOFTWARE, Event

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

CLOCKS = ("task-clock", "cpu-clock")
_MODES = "ukGHI"
_CONFIGS = ("config", "config1", "config2", "config3")


def of(events: Sequence[Event], user_only: bool = False) -> str:
    """The identity of a counter that sums these events. `user_only` says that kernel mode was denied."""
    names = sorted({_encoding(event, len(events) == 1) for event in events})
    first = events[0]
    left_out = (first.exclude_user, first.exclude_kernel, first.exclude_guest, first.exclude_host)
    modes = "".join(letter for letter, is_out in zip(_MODES, left_out, strict=False) if not is_out)
    identity = _with_modes("+".join(names), modes + "I" * first.exclude_idle)
    return narrowed(identity) if user_only else identity


def of_text(spec: str) -> str:
    """The identity as far as a spec alone tells it, for what was stored without one."""
    spec = "".join(spec.split())
    name, letters = split(spec)
    if name.count("/") == 2:
        subject, listed, letters = name.split("/")
        terms = [t for t in listed.split(",") if t and t.partition("=")[0] not in ("name", "period", "freq")]
        name = f"{subject}/{','.join(terms)}/" if terms else subject
        letters += split(spec)[1]
    found = generic.loose(name)
    return _with_modes((found and _generic_name(*found)) or name.lower(), letters)


def split(identity: str) -> tuple[str, str]:
    """What is counted, and the letters of its modes."""
    name, colon, letters = identity.rpartition(":")
    return (name, letters) if colon and not letters.strip("ukhIGHpPSDWebR") else (identity, "")


def narrowed(identity: str) -> str:
    """The same counter without kernel mode."""
    name, letters = split(identity)
    return _with_modes(name, letters.replace("k", "") + "u")


def _with_modes(name: str, letters: str) -> str:
    # A clock counts in every mode. Naming both modes of a pair is the same as naming neither.
    chosen = set() if name in CLOCKS else set(letters)
    for pair in ({"u", "k"}, {"G", "H"}):
        if pair <= chosen:
            chosen -= pair
    modes = "".join(letter for letter in _MODES if letter in chosen)
    return f"{name}:{modes}" if modes else name


def _generic_name(kind: int, config: int) -> str | None:
    if kind == HW_CACHE:
        return generic.cache_names().get(config)
    table = {HARDWARE: generic.HARDWARE_NAMES, SOFTWARE: generic.SOFTWARE_NAMES}.get(kind, ())
    return table[config][0] if config < len(table) else None


def _encoding(event: Event, is_alone: bool) -> str:
    if event.tool:
        return event.tool
    if event.tracepoint:
        return ":".join(event.tracepoint)
    if event.type == BREAKPOINT:
        return f"mem/addr={event.bp_addr:#x},len={event.bp_len},type={event.bp_type}/"
    terms = [f"{field}={value:#x}" for field in _CONFIGS if (value := getattr(event, field))]
    core, config = divmod(event.config, 1 << PMU_TYPE_SHIFT)
    if name := _generic_name(event.type, config):
        terms = terms[1:] if event.config else terms
        if core and is_alone:
            return f"{event.pmu}/{','.join([name, *terms])}/"
        return f"{name}/{','.join(terms)}/" if terms else name
    subject = event.pmu if event.pmu and event.type not in (HARDWARE, HW_CACHE) else str(event.type)
    return f"{subject}/{','.join(terms) or 'config=0x0'}/"
