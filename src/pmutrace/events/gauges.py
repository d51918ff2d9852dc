"""The events `python/.../`, which the interpreter measures with no help from the kernel."""

from __future__ import annotations

from pmutrace.errors import did_you_mean
from pmutrace.events import generic, terms
from pmutrace.events.event import SOFTWARE, Event
from pmutrace.syntax.specs import Selector

PMU = "python"
BYTECODES, PEAK_BYTES = "python/bytecodes/", "python/peak-bytes/"
DESCRIPTIONS = {
    BYTECODES: "Bytecode instructions executed",
    PEAK_BYTES: "The most memory allocated at one time, numpy's arrays included",
}
ONLY_INSIDE = "only pmutrace.count and the pytest plugin have it, since it is measured inside Python"


def resembled_by(text: str) -> str:
    """The gauge that `text` probably means, or "". Case, punctuation and the word python are ignored."""

    def letters(name: str) -> str:
        return "".join(filter(str.isalnum, name.lower())).removeprefix(PMU).removesuffix("s")

    return next((gauge for gauge in DESCRIPTIONS if letters(gauge) == letters(text)), "")


def event_of(selector: Selector) -> Event:
    names = [gauge.split("/")[1] for gauge in DESCRIPTIONS]
    choice = f"write {BYTECODES} or {PEAK_BYTES}"
    if not selector.terms:
        raise selector.subject.error("no gauge is named", choice)
    first, *rest = selector.terms
    gauge = f"{PMU}/{first.span.text.lower()}/"
    if gauge not in DESCRIPTIONS:
        hint = did_you_mean(first.key.text, names) or choice
        raise first.span.error(f"there is no gauge {first.span.text!r}", hint)
    if selector.modifiers.text:
        raise selector.modifiers.error("a gauge takes no modifiers", f"write {gauge}")
    event = Event(type=SOFTWARE, config=generic.DUMMY, pmu=PMU, tool=gauge, description=DESCRIPTIONS[gauge])
    event.unit = "bytes" if gauge == PEAK_BYTES else ""
    terms.apply_all(event, rest, repr(gauge), ("name",))
    return event
