"""Counters as attributes of OpenTelemetry's spans."""

from __future__ import annotations

import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import pmutrace
from pmutrace.counting.kinds import COUNTED
from pmutrace.errors import Error

try:
    from opentelemetry.sdk.trace import SpanProcessor
except ImportError:
    raise Error("CounterProcessor needs OpenTelemetry's SDK: pip install 'pmutrace[otel]'") from None

if TYPE_CHECKING:
    from collections.abc import Iterable

__all__ = ["CounterProcessor"]

_PREFIX = "pmutrace."
_NOTE = "pmutrace.note"
_DEFAULT_EVENTS = "task-clock,context-switches,page-faults"
_ELSEWHERE = "not counted: the span ended in another thread or process than it began in"
_SHARED = "inexact: the counts may include other tasks that ran on the thread meanwhile"


class _Count(NamedTuple):
    """A thread's counter since its first span."""

    raw: int | None
    enabled: int
    running: int
    note: str


class _Start(NamedTuple):
    meter: object
    counts: dict[str, _Count]
    suspensions: list[None]  # It gets an item once the event loop has run something else.


class CounterProcessor(SpanProcessor):
    """Give each span the attribute `pmutrace.EVENT` for each event: what its thread counted meanwhile.

    `pmutrace.note` says why a count is absent, or not exact. No recording is needed.
    """

    def __init__(self, events: str | Iterable[str] = _DEFAULT_EVENTS) -> None:
        self._counts = pmutrace.count(events)
        # gevent replaces threading.local with one for each greenlet, but counters belong to real threads.
        self._local = type(self._counts._local)()
        self._starts: weakref.WeakKeyDictionary[Any, _Start] = weakref.WeakKeyDictionary()
        self._read()

    def _read(self) -> dict[str, _Count]:
        """Spans need not nest, so they subtract the readings of one block per thread, which never ends."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._counts.__enter__()
            self._local.pid, self._local.meter = os.getpid(), object()
        return {
            name: _Count(
                None if each.value is None else each.raw,
                each.enabled,
                each.running,
                "user space only" if each.user_only else "" if each.status == COUNTED else each.note,
            )
            for name, each in self._counts.items()
        }

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        suspensions = _watch_for_other_tasks()
        try:
            counts = self._read()
        except Error as error:
            span.set_attribute(_NOTE, f"not counted: {error}")
        else:
            self._starts[span] = _Start(self._local.meter, counts, suspensions)

    def _on_ending(self, span: Any) -> None:
        """The SDK's hook for the last changes to a span, before any processor gets it in `on_end`."""
        if (start := self._starts.pop(span, None)) is None:
            return
        if getattr(self._local, "meter", None) is not start.meter or self._local.pid != os.getpid():
            span.set_attribute(_NOTE, _ELSEWHERE)
            return
        attributes: dict[str, int | str] = {}
        notes = [_SHARED] if start.suspensions else []
        for name, now in self._read().items():
            value, note = _gain(start.counts[name], now)
            if value is not None:
                attributes[_PREFIX + name] = value
            if note:
                notes.append(f"{name}: {note}")
        span.set_attributes(attributes | ({_NOTE: "; ".join(notes)} if notes else {}))


def _gain(before: _Count, now: _Count) -> tuple[int | None, str]:
    if before.raw is None or now.raw is None:
        return None, now.note or before.note
    enabled, running = now.enabled - before.enabled, now.running - before.running
    if running >= enabled:
        return now.raw - before.raw, now.note
    if running <= 0:
        return None, "it never got a counter on the PMU"
    return (now.raw - before.raw) * enabled // running, f"estimated from {running / enabled:.0%} of the time"


def _watch_for_other_tasks() -> list[None]:
    """A list that has an item if other tasks may have run on this thread since this call."""
    suspensions: list[None] = []
    asyncio, greenlet, trio = map(sys.modules.get, ("asyncio", "greenlet", "trio"))
    if loop := asyncio and asyncio._get_running_loop():
        loop.call_soon(suspensions.append, None)
    elif (greenlet and greenlet.getcurrent().parent is not None) or (trio and _is_in_trio(trio)):
        suspensions.append(None)
    return suspensions


def _is_in_trio(trio: Any) -> bool:
    try:
        return bool(trio.lowlevel.current_task())
    except RuntimeError:
        return False
