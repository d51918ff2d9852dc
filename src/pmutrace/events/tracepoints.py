"""Make the events that a tracepoint's name or glob stands for."""

from __future__ import annotations

from pmutrace.errors import Error, did_you_mean
from pmutrace.events import terms
from pmutrace.events.event import TRACEPOINT, Event
from pmutrace.events.machine import Machine
from pmutrace.syntax.specs import Selector, Span, is_glob
from pmutrace.system import tracefs


def qualified(selector: Selector, machine: Machine, subsystem: str, name: str) -> list[Event]:
    """The events for `subsystem:name`, or none."""
    if not is_glob(subsystem + name):
        is_path = subsystem.startswith(".") or name.startswith(".")
        return [] if is_path else _events(selector, machine, [(subsystem, name)])
    index = machine.tracepoint_index()
    subsystems = index.subsystems.matching(subsystem)
    found = {
        pair for word in index.names.matching(name) for pair in index.names[word] if pair[0] in subsystems
    }
    return _events(selector, machine, sorted(found))


def bare(selector: Selector, machine: Machine) -> list[Event]:
    """The events for a name without a subsystem, or none."""
    word, known = selector.subject.text, machine.tracepoint_index().bare
    if is_glob(word):
        return _events(
            selector, machine, sorted({pair for name in known.matching(word) for pair in known[name]})
        )
    found = known.get(word, [])
    found = [pair for pair in found if pair[1] == word] or found
    if len(found) > 1:
        choices = " or ".join(repr(":".join(pair)) for pair in found)
        raise selector.subject.error(f"several subsystems have a tracepoint {word!r}", f"write {choices}")
    return _events(selector, machine, found)


def unknown(selector: Selector, machine: Machine) -> Error:
    subsystem, name = selector.parts
    known = machine.tracepoints()
    subsystems = {pair[0] for pair in known}
    see_list = "'pmutrace list -k' shows the tracepoints"
    if is_glob(selector.subject.text):
        return selector.subject.error(f"no tracepoint matches {selector.unmodified()!r}", see_list)
    elsewhere = [":".join(pair) for pair in known if pair[1] == name.text]
    if elsewhere:
        cause = f"the tracepoint {name.text!r} is not in subsystem {subsystem.text!r}"
        return subsystem.error(cause, f"did you mean {elsewhere[0]!r}?")
    if subsystem.text not in subsystems:
        return _unknown_word(subsystem, "tracepoint subsystem", subsystems, see_list)
    names = {pair[1] for pair in known if pair[0] == subsystem.text}
    return _unknown_word(name, f"{subsystem.text} tracepoint", names, see_list)


def _unknown_word(word: Span, what: str, known: set[str], otherwise: str) -> Error:
    return word.error(f"unknown {what} {word.text!r}", did_you_mean(word.text, sorted(known)) or otherwise)


def _events(selector: Selector, machine: Machine, pairs: list[tuple[str, str]]) -> list[Event]:
    folder, events = machine.tracefs(), []
    template = Event(type=TRACEPOINT, pmu="tracepoint")
    if pairs:
        terms.apply_all(template, selector.terms, "a tracepoint", terms.FOR_TRACEPOINTS)
    suffix = "" if selector.terms is None else f"/{selector.term_list()}/"
    for pair in pairs:
        number = tracefs.tracepoint_id(*pair, folder)
        if number is not None:
            events.append(template.replace(config=number, tracepoint=pair, name=":".join(pair) + suffix))
    return events
