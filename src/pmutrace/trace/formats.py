"""Choose the format in which to read a path: CTF or perf.data."""

from __future__ import annotations

import os

from pmutrace.trace.catalog import Catalog

STANDARD_INPUT = "/dev/stdin"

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
            """A cursor over some streams. `wanted` has a flag for each class."""


def is_perf_data(path: str) -> bool:
    """Whether a regular file starts as perf's do, in either byte order."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(8) in (b"PERFILE2", b"2ELIFREP", b"PERFFILE")


def open_contents(path: str) -> Contents:
    if path == "-":
        path = STANDARD_INPUT
    # 'perf record --kcore' and '--threads' write a folder.
    if any(os.path.exists(os.path.join(path, name)) for name in ("kcore_dir", "data.0")):
        path = data if os.path.isfile(data := os.path.join(path, "data")) else path
    if os.path.isdir(path) or not os.path.exists(path):
        return Catalog(path)
    from pmutrace.trace.perfdata import contents

    return contents.of_standard_input(path) if path == STANDARD_INPUT else contents.PerfData(path, path)
