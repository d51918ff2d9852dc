"""Store a user's triggers between commands. Callers that change them must hold `state.Lock`."""

from __future__ import annotations

import os

from pmutrace.control import home, stored
from pmutrace.control.settings import Action, Context, Rule
from pmutrace.errors import Error, did_you_mean
from pmutrace.session import watchers
from pmutrace.tuples import NamedTuple

_SUFFIX = ".trigger"


class Trigger(NamedTuple):
    """A trigger's settings.

    If `time` or `cost` is set, its condition is span-exceeds. Otherwise every event that matches its rule
    fires it.
    """

    name: str
    token: str
    domain: str
    rules: tuple[Rule, ...]
    actions: tuple[Action, ...]
    contexts: tuple[Context, ...] = ()  # The counter of span-exceeds, or the contexts that --capture names.
    captures: tuple[str, ...] = ()
    time: int | None = None  # in ns
    cost: int | None = None


class Progress(NamedTuple):
    """What a trigger has done. The tuples have an item for each action."""

    fired: int = 0
    last: str = ""  # What fired it last.
    lost: int = 0  # Events and spans that it could not check.
    has_missed_files: bool = False
    done: tuple[int, ...] = ()
    held_back: tuple[int, ...] = ()
    failed: tuple[int, ...] = ()
    errors: tuple[str, ...] = ()


def every() -> list[Trigger]:
    folder = home.private()
    names = (name for name in os.listdir(folder) if name.endswith(_SUFFIX) and name[0] != ".")
    return sorted(stored.load(f"{folder}/{name}", Trigger) for name in names)


def find(name: str) -> Trigger:
    known = {each.name: each for each in every()}
    if name not in known:
        raise Error(f"unknown trigger {name!r}: {did_you_mean(name, known) or 'see list-triggers'}")
    return known[name]


def save(trigger: Trigger) -> None:
    stored.save(path(trigger, _SUFFIX), trigger)


def remove(trigger: Trigger) -> None:
    watchers.dismiss(trigger.token)
    for each in (path(trigger, _SUFFIX), path(trigger, ".progress")):
        if os.path.lexists(each):
            os.unlink(each)


def progress(trigger: Trigger) -> Progress:
    try:
        found: Progress = stored.load(path(trigger, ".progress"), Progress)
    except FileNotFoundError:
        zeros = (0,) * len(trigger.actions)
        return Progress(done=zeros, held_back=zeros, failed=zeros, errors=("",) * len(zeros))
    return found


def path(trigger: Trigger, suffix: str) -> str:
    return f"{home.private_path()}/{trigger.token}{suffix}"
