"""Find the PMUs that a selector means, by their own names or by the name of an event that they have."""

from __future__ import annotations

from pmutrace.errors import Error
from pmutrace.events.encoding import Unfit, UnknownTerm, encode
from pmutrace.events.event import Event
from pmutrace.events.machine import Machine
from pmutrace.syntax.specs import Selector, is_glob
from pmutrace.system import sysfs
from pmutrace.system.sysfs import Damaged, Pmu

_UNCORE = "uncore_"


def matching(machine: Machine, word: str) -> list[Pmu]:
    """The PMU with that name, or else its numbered instances or a glob's matches. "uncore_" is optional."""
    if word in machine.pmus:
        return [machine.pmus[word]]
    word = word.removeprefix(_UNCORE)
    named = [(name.removeprefix(_UNCORE), pmu) for name, pmu in machine.pmus.items()]
    if not is_glob(word):
        return [pmu for name, pmu in named if word and sysfs.is_instance(name, word)]
    from pmutrace.syntax.globs import compile_glob

    glob = compile_glob(word)
    return [pmu for name, pmu in named if glob.match(name)]


def by_pmu(selector: Selector, machine: Machine) -> list[Event]:
    """The events for `pmu/terms/`, or none if no PMU has that name."""
    events = _on_each(selector, machine, matching(machine, selector.subject.text), None)
    for event in events:
        if not event.named:
            event.name = f"{event.pmu}/{selector.term_list()}/"
    return events


def by_alias(selector: Selector, machine: Machine) -> list[Event]:
    """The events for `alias` or `alias/terms/` on every PMU that has it, or none."""
    name = selector.subject.text
    events = _on_each(selector, machine, machine.pmus_with(name), name)
    for event in events:
        if len(events) > 1 and not event.named:
            event.name = f"{event.pmu}/{','.join(filter(None, (name, selector.term_list())))}/"
    return events


def _on_each(selector: Selector, machine: Machine, pmus: list[Pmu], alias: str | None) -> list[Event]:
    """Encode the selector for each PMU. A PMU that refuses the terms is skipped, unless they all do."""
    events: list[Event] = []
    refusals: list[tuple[Pmu, Error | UnknownTerm]] = []
    for pmu in pmus:
        try:
            start = machine.alias(pmu, alias) if alias else None
            events.append(encode(machine, pmu, selector.terms or [], selector.subject, start))
        except (Error, UnknownTerm) as refusal:
            refusals.append((pmu, refusal))
    if refusals and not events:
        raise _most_useful(selector, [refusal for _, refusal in refusals])
    for pmu, reason in refusals:
        if isinstance(reason, Damaged | Unfit):
            events[0].warnings.append(f"PMU {pmu.name!r} is left out: {reason}")
        elif not is_glob(selector.subject.text):
            events[0].warnings.append(f"PMU {pmu.name!r} is left out: it does not take these terms")
    return events


def _most_useful(selector: Selector, refusals: list[Error | UnknownTerm]) -> Error:
    refusal = min(refusals, key=lambda r: (not isinstance(r, Damaged), isinstance(r, UnknownTerm)))
    if isinstance(refusal, Unfit):
        return selector.span.error(str(refusal), "the table is for another CPU, or needs a newer kernel")
    return refusal.error() if isinstance(refusal, UnknownTerm) else refusal
