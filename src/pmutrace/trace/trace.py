"""The class that `pmutrace.open_trace` returns."""

from __future__ import annotations

import os
import warnings

from pmutrace.trace.reader import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

    from pmutrace._native.decode import Cursor, Event
    from pmutrace.trace.catalog import Damage
    from pmutrace.trace.reader import Loss


class Trace:
    """The traces under one folder. Each iteration is a new pass over the files."""

    def __init__(self, path: str | os.PathLike[str], stacks: Callable[[Reader], Any]) -> None:
        self._reader = Reader(path)
        self._stacks = stacks(self._reader)
        self.path = self._reader.path

    def __repr__(self) -> str:
        return f"<Trace {self.path!r}>"

    def __iter__(self) -> Iterator[Event]:
        return self.events()

    @property
    def names(self) -> list[str]:
        """The names of the events that the metadata declares."""
        return self._reader.names

    @property
    def losses(self) -> list[Loss]:
        """What the tracer says that it dropped, in the whole trace."""
        return self._reader.losses

    @property
    def lost_events(self) -> int:
        return self._reader.lost_events

    @property
    def lost_packets(self) -> int:
        return self._reader.lost_packets

    @property
    def notes(self) -> list[str]:
        """Warnings about what is missing or inexact, such as perf's AUX data, which is skipped."""
        return self._reader.notes

    @property
    def damage(self) -> list[Damage]:
        """What could not be read, in the passes made so far."""
        return self._reader.damage

    def events(self, *names: str, begin: int | None = None, end: int | None = None) -> Iterator[Event]:
        """The events with any of these names, from `begin` to `end` inclusive. `*` matches any text."""
        return self._iterate(self._reader.cursor(self._reader.select(*names), begin, end))

    def to_arrow(self, name: str = "*", *, begin: int | None = None, end: int | None = None) -> Any:
        """A `pyarrow.Table` of the events with a name, with a column for each context and field."""
        from pmutrace.trace import arrow

        table = self._stacks.widen(arrow.batches(self._reader, name, begin, end), name, begin, end).read_all()
        self._warn_of_damage()
        return table

    def _iterate(self, cursor: Cursor) -> Iterator[Event]:
        cursor.name_stacks(self._stacks)
        try:
            yield from cursor
        finally:
            self._reader.finish(cursor)
        self._warn_of_damage()

    def _warn_of_damage(self) -> None:
        if damage := self.damage:
            more = f" (and {len(damage) - 1} more: see the trace's `damage`)" if len(damage) > 1 else ""
            warnings.warn(f"{damage[0]}{more}", RuntimeWarning, stacklevel=3)
