"""Counters as attributes of OpenTelemetry's spans."""

from __future__ import annotations

import contextlib
import os
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

import pmutrace
from pmutrace.counting.kinds import COUNTED
from pmutrace.errors import Error

try:
    from opentelemetry.sdk.trace import SpanProcessor
    from opentelemetry.trace import get_current_span
except ImportError:
    raise Error("CounterProcessor needs OpenTelemetry's SDK: pip install 'pmutrace[otel]'") from None

if TYPE_CHECKING:
    from collections.abc import Iterable

__all__ = ["CounterProcessor"]

_PREFIX = "pmutrace."
_NOTE = "pmutrace.note"
_DEFAULT_EVENTS = "task-clock,context-switches,page-faults"
_ENDED_IN_OTHER_THREAD = "not counted: the span ended in another thread or process than it began in"
_ENDED_IN_OTHER_TASK = "inexact: the span ended in another task than it began in"
_OTHER_TASKS = "inexact: the counts may include other tasks that ran on the thread meanwhile"
_OTHER_THREADS = "inexact: only the span's own thread is counted, and a span inside it ran in another"


class _Count(NamedTuple):
    """The value of a thread's counter, which starts at the thread's first span."""

    raw: int | None
    enabled: int
    running: int
    note: str


class _Start(NamedTuple):
    """What is known of an open span."""

    thread: object  # Unlike a thread's id, this is never used for a later thread.
    task: int | None
    counts: dict[str, _Count]
    notes: set[str]
    parent_notes: set[str]


class CounterProcessor(SpanProcessor):
    """Give each span the attribute `pmutrace.EVENT` for each event: what its thread counted meanwhile.

    Work in other threads is not counted. `pmutrace.note` says why a count is absent or not exact. No
    recording is needed.
    """

    def __init__(self, events: str | Iterable[str] = _DEFAULT_EVENTS) -> None:
        self._counts = pmutrace.count(events)
        # gevent replaces threading.local with one for each greenlet, but counters belong to real threads.
        self._local = type(self._counts._local)()
        self._starts: weakref.WeakKeyDictionary[Any, _Start] = weakref.WeakKeyDictionary()
        self._read()

    def _read(self) -> dict[str, _Count]:
        """Spans need not nest. So each thread has one `count` block that never ends, and spans read it."""
        if getattr(self._local, "pid", None) != os.getpid():
            self._counts.__enter__()
            self._local.pid, self._local.thread = os.getpid(), object()
        return {
            name: _Count(None if each.value is None else each.raw, each.enabled, each.running, _note_on(each))
            for name, each in self._counts.items()
        }

    def on_start(self, span: Any, parent_context: Any = None) -> None:
        notes: set[str] = set()
        _watch_for_other_tasks(notes)
        parent = self._start_of(get_current_span(parent_context))
        try:
            counts = self._read()
        except Error as error:
            span.set_attribute(_NOTE, f"not counted: {error}")
            return
        parent_notes = parent.notes if parent else set()
        self._starts[span] = _Start(self._local.thread, _current_task(), counts, notes, parent_notes)
        if parent and parent.thread is not self._local.thread:
            parent_notes.add(_OTHER_THREADS)

    def _start_of(self, span: Any) -> _Start | None:
        try:
            return self._starts.get(span)
        except TypeError:  # A span of another SDK may not be hashable.
            return None

    def _on_ending(self, span: Any) -> None:
        """The SDK's hook for the last changes to a span, before any processor gets it in `on_end`."""
        if (start := self._starts.pop(span, None)) is None:
            return
        has_moved = getattr(self._local, "thread", None) is not start.thread or self._local.pid != os.getpid()
        if has_moved or _OTHER_THREADS in start.notes:
            start.parent_notes.add(_OTHER_THREADS)
        if has_moved:
            span.set_attribute(_NOTE, _ENDED_IN_OTHER_THREAD)
            return
        attributes: dict[str, int | str] = {}
        if _current_task() != start.task:
            start.notes.update((_ENDED_IN_OTHER_TASK, _OTHER_TASKS))
        notes = sorted(start.notes)
        for name, now in self._read().items():
            value, note = _gain(start.counts[name], now)
            if value is not None:
                attributes[_PREFIX + name] = value
            if note:
                notes.append(f"{name}: {note}")
        if notes:
            attributes[_NOTE] = "; ".join(notes)
        span.set_attributes(attributes)


def _note_on(reading: Any) -> str:
    if reading.user_only:
        return "user space only"
    return "" if reading.status == COUNTED else str(reading.note)


def _gain(before: _Count, now: _Count) -> tuple[int | None, str]:
    """Return how much a counter grew, or None if that is not known, and a note or an empty string."""
    if before.raw is None or now.raw is None:
        return None, now.note or before.note
    enabled, running = now.enabled - before.enabled, now.running - before.running
    if running >= enabled:
        return now.raw - before.raw, now.note
    if running <= 0:
        return None, "it never got a counter on the PMU"
    return (now.raw - before.raw) * enabled // running, f"estimated from {running / enabled:.0%} of the time"


def _watch_for_other_tasks(notes: set[str]) -> None:
    """Add a note as soon as other tasks may have run on this thread.

    An asyncio loop shows when it runs something else. Trio and greenlets do not, so they get it at once.
    """
    if loop := _asyncio_loop():
        loop.call_soon(notes.add, _OTHER_TASKS)
    elif _current_task() is not None or "gevent" in sys.modules or "eventlet" in sys.modules:
        # gevent and Eventlet also switch away from a thread's main greenlet.
        notes.add(_OTHER_TASKS)


def _asyncio_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    return asyncio._get_running_loop() if asyncio else None


def _current_task() -> int | None:
    """Return the id of the running task or greenlet, or None in a thread's main greenlet outside any task."""
    if loop := _asyncio_loop():
        return id(sys.modules["asyncio"].current_task(loop) or loop)
    if trio := sys.modules.get("trio"):
        with contextlib.suppress(RuntimeError):
            return id(trio.lowlevel.current_task())
    if (greenlet := sys.modules.get("greenlet")) and greenlet.getcurrent().parent is not None:
        return id(greenlet.getcurrent())
    return None
