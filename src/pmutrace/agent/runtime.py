"""Keep a traced process in step with the runs on its boards.

The writer calls `refresh` and `bind` under its lock, with signals blocked and tracing suspended. A program
that nobody records imports little more than this module.
"""

from __future__ import annotations

import os
import sys

from pmutrace._native import writer
from pmutrace.agent import logs
from pmutrace.control import board

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace.agent.channels import OpenChannel

_tracepoints: dict[tuple[str, tuple[str, ...], str], writer.Source] = {}
_in_order: list[writer.Source] = []
_channels: dict[tuple[str, str], OpenChannel] = {}  # By the run's token and the channel's name.
_places: list[str] = []


def declare(name: str, fields: tuple[str, ...], codes: str) -> writer.Source:
    """The one source of a tracepoint, however often it is declared."""
    new = writer.Source("tracepoint", name, name, fields, codes)
    source = _tracepoints.setdefault((name, fields, codes), new)
    if source is new:
        _in_order.append(source)
    return source


def refresh() -> bool:
    """Join the runs that have started, and leave those that have stopped. Tells whether any is left."""
    global _channels, _places
    # A program that clears its environment, as tests do, stays on the boards that it knew.
    known = [place for place in _places if os.path.exists(board.page_path(place))]
    _places = list(dict.fromkeys([*board.places(), *known]))
    writer.watch([os.fsencode(board.page_path(place)) for place in _places])
    runs = [run for place in _places for run in board.runs(place)]
    if runs or _channels:
        from pmutrace.agent import channels

        _channels = channels.update(_channels, runs)
    return bool(_channels)


def bind(source: writer.Source) -> tuple[writer.Binding, ...]:
    bindings = [channel.bind(source, _in_order) for channel in _channels.values()]
    return tuple(binding for binding in bindings if binding)


def report(text: str) -> None:
    """Have each run's closing summary say something."""
    for channel in list(_channels.values()):
        channel.note(text)


def report_values(name: str, error: BaseException) -> None:
    report(f"events of {name!r} were dropped, as their values do not fit its fields: {_describe(error)}")


def report_provider(name: str, error: BaseException) -> None:
    report(f"the context $app.{name} is empty where its provider failed: {_describe(error)}")


def report_fault(error: BaseException) -> None:
    report(f"the tracer failed inside a program, which ran on: {_describe(error)}")


def _describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__


logs.watch()
writer.attach(sys.modules[__name__])
writer.refresh()
