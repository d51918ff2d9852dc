"""Find the traces that a command reads, and report what is wrong with them."""

from __future__ import annotations

import os
import sys

from pmutrace.cli import warn
from pmutrace.errors import EXIT_PARTIAL, Error

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser
    from collections.abc import Sequence

_DAMAGE_SHOWN = 20


def add_traces_argument(parser: ArgumentParser) -> None:
    text = "folders, sessions or perf.data files (default: the newest)"
    parser.add_argument("traces", nargs="*", metavar="TRACE", help=text)


def locate(name: str | None, as_perf: bool = False) -> str:
    """The folder or perf.data file that a TRACE argument means.

    With no name and `as_perf`, ./perf.data is chosen if it is newer than our own newest trace.
    """
    if name == "-":
        return "/dev/stdin"
    if name is not None and os.path.isdir(name):
        return name
    from pmutrace.session import lookup

    found = lookup.trace_folder(name)
    if name is None and lookup.is_older_than_perf_data(found):
        if as_perf:
            return lookup.PERF_DEFAULT
        warn(f"reading {found}; {lookup.PERF_DEFAULT} is newer, and is read only if you name it")
    return found


def locate_all(names: list[str], scheduler: str | None) -> list[str]:
    """The paths that some TRACE arguments mean, each once.

    A name that is not found here is kept. A Dask worker may find it, or else reading it reports the error.
    """
    if len(names) < 2 and not (names and scheduler):
        return [locate(names[0] if names else None)]
    found: dict[str, str] = {}
    for name in names:
        try:
            name = locate(name)
        except Error:
            pass
        found.setdefault(os.path.realpath(name), name)
    return list(found.values())


def report_notes(notes: Sequence[str]) -> None:
    for note in notes:
        warn("".join(c if c.isprintable() else "?" for c in note))


def report_damage(damage: Sequence[object]) -> int:
    """Print what could not be read, and return the exit status."""
    for place in damage[:_DAMAGE_SHOWN]:
        print(f"pmutrace: {place}", file=sys.stderr)
    if len(damage) > _DAMAGE_SHOWN:
        print(f"pmutrace: damaged in {len(damage) - _DAMAGE_SHOWN} more places", file=sys.stderr)
    return EXIT_PARTIAL if damage else 0
