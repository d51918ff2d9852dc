"""Pick the format that reads a path."""

from __future__ import annotations

from pmutrace.trace.catalog import Catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Protocol

    from pmutrace._native.decode import Cursor
    from pmutrace.trace.catalog import Damage, EventClass, Part, Stream

    class Contents(Protocol):
        """What a format knows of a trace before its events are read."""

        parts: list[Part]
        classes: list[EventClass]
        streams: list[Stream]
        damage: list[Damage]
        size: int  # of all the streams, in bytes

        def cursor(self, streams: Iterable[int], wanted: bytes, begin: int, end: int) -> Cursor:
            """A pass over some streams. `wanted` has a flag for each class."""


def open_contents(path: str) -> Contents:
    return Catalog(path)
