"""Apply the letters after an event or a group, such as the `upp` of `cycles:upp`."""

from __future__ import annotations

from pmutrace.events.event import Event
from pmutrace.syntax.specs import Span

MEANINGS = {
    "u": "user space",
    "k": "kernel",
    "h": "hypervisor",
    "I": "not while idle",
    "G": "guests",
    "H": "host",
    "p": "more precise",
    "P": "most precise",
    "S": "read the group with each sample",
    "D": "pinned",
    "W": "weak group",
    "e": "exclusive",
    "b": "aggregate in BPF",
    "R": "retirement latency",
}
# The modifiers that choose where to count. Naming one of a set excludes the others of that set.
PLACES = (
    {"u": "exclude_user", "k": "exclude_kernel", "h": "exclude_hv"},
    {"G": "exclude_guest", "H": "exclude_host"},
)
SWITCHES = {"I": "exclude_idle", "D": "pinned", "e": "exclusive"}
_LEADER_ONLY = "De"
_MAX_PRECISION = 3


def check(span: Span) -> None:
    for index, letter in enumerate(span.text):
        if letter not in MEANINGS:
            hint = f"did you mean {letter.swapcase()!r}?" if letter.swapcase() in MEANINGS else ""
            valid = ", ".join(f"{name} ({meaning})" for name, meaning in MEANINGS.items())
            raise span.letter(index).error(f"unknown modifier {letter!r}", hint, f"valid modifiers: {valid}")
        if span.text.count(letter, 0, index) >= (_MAX_PRECISION if letter == "p" else 1):
            hint = "'ppp' is the most precise" if letter == "p" else "give it once"
            raise span.letter(index).error(f"modifier {letter!r} is repeated too often", hint)


def combined(own: str, group: Span | None, leads: bool) -> str:
    """A member's modifiers with its group's added."""
    if group is None:
        return own
    for letter in group.text:
        if letter == "p" or (letter not in own and (leads or letter not in _LEADER_ONLY)):
            own += letter
    if own.count("p") > _MAX_PRECISION:
        raise group.error("the group's and a member's 'p' add up to more than 3", "'ppp' is the most precise")
    return own


def apply(event: Event, letters: str) -> None:
    event.modifiers = letters
    for places in PLACES:
        if not places.keys().isdisjoint(letters):
            for letter, field in places.items():
                setattr(event, field, int(letter not in letters))
    for letter, field in SWITCHES.items():
        setattr(event, field, int(letter in letters))
    event.precise_ip = letters.count("p")


def appended(spec: str, letters: str) -> str:
    return spec + letters if not letters or spec.endswith("/") else f"{spec}:{letters}"
