"""What the commands that read traces share."""

from __future__ import annotations

import os
import sys

from pmutrace.cli import warn
from pmutrace.errors import EXIT_PARTIAL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

_DAMAGE_SHOWN = 20


def locate(name: str | None, as_perf: bool = False) -> str:
    """The folder or perf.data file that a TRACE argument means. `as_perf` lets a newer perf.data win."""
    if name == "-":
        return "/dev/stdin"
    if name is not None and os.path.isdir(name):
        return name
    from pmutrace.session import lookup

    found = lookup.trace_folder(name)
    if name is None and lookup.is_older_than_perfs(found):
        if as_perf:
            return lookup.PERF_DEFAULT
        warn(f"reading {found}; {lookup.PERF_DEFAULT} is newer, and is read only if you name it")
    return found


def report_notes(notes: Sequence[str]) -> None:
    for note in notes:
        warn("".join(c if c.isprintable() else "?" for c in note))


def report_damage(damage: Sequence[object]) -> int:
    """Say what could not be read, and give the exit status."""
    for place in damage[:_DAMAGE_SHOWN]:
        print(f"pmutrace: {place}", file=sys.stderr)
    if len(damage) > _DAMAGE_SHOWN:
        print(f"pmutrace: damaged in {len(damage) - _DAMAGE_SHOWN} more places", file=sys.stderr)
    return EXIT_PARTIAL if damage else 0
