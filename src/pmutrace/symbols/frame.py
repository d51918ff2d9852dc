"""A frame: the function that an address lies in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from pmutrace.symbols.demangling import signature

NATIVE, KERNEL, PYTHON = "native", "kernel", "python"


class Frame(NamedTuple):
    name: str  # demangled, without parameters; a name in square brackets is a file with no symbol there
    kind: str = NATIVE
    module: str | None = None  # the path of the program or library
    file: str | None = None  # the source file
    line: int | None = None
    symbol: str | None = None  # as the linker spells it, if that differs from `name`
    start: int | None = None  # the function's offset in its module
    build_id: str | None = None


UNKNOWN = Frame("[unknown]")


def _with_source(frame: Frame) -> str:
    if not frame.file:
        return frame.name
    return f"{frame.name} ({frame.file}:{frame.line})" if frame.line else f"{frame.name} ({frame.file})"


def _module(frame: Frame) -> str:
    return os.path.basename(frame.module or "")


# From the plainest to the most exact.
_SPELLINGS: tuple[Callable[[Frame], str], ...] = (
    _with_source,
    lambda frame: signature(frame.symbol or frame.name),
    lambda frame: f"{frame.name} ({_module(frame)})",
    lambda frame: f"{frame.name} ({frame.module})",
    lambda frame: f"{frame.name} ({_module(frame)}+{frame.start or 0:#x})",
    lambda frame: f"{frame.name} ({frame.module}+{frame.start or 0:#x}, build {(frame.build_id or '')[:8]})",
)


def labels(frames: Iterable[Frame]) -> dict[Frame, str]:
    """Each frame's name in a report. Functions that share a name get the least that tells them apart."""
    namesakes: dict[str, set[Frame]] = {}
    for frame in frames:
        namesakes.setdefault(frame.name, set()).add(frame)
    found = {}
    for name, group in namesakes.items():
        functions = {frame for frame in group if frame.start is not None}
        found.update(dict.fromkeys(group, name))
        for spell in _SPELLINGS if len(functions) > 1 else ():
            spelled = {frame: spell(frame) for frame in functions}
            if len(set(spelled.values())) == len(functions):
                found.update(spelled)
                break
    return found
