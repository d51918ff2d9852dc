"""A frame: the function and the line that an address lies in."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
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
    first_line: int | None = None  # where the function is defined
    first_file: str | None = None  # likewise, if that is not `file`
    inlined_in: Frame | None = None  # the caller, at the line of the call

    @property
    def home(self) -> str | None:
        """The source file that defines the function."""
        return self.first_file or self.file

    def chain(self) -> Iterator[Frame]:
        """This frame, then those that it was inlined in."""
        each: Frame | None = self
        while each:
            yield each
            each = each.inlined_in


UNKNOWN = Frame("[unknown]")


def _with_source(frame: Frame) -> str:
    if not frame.file:
        return frame.name
    return f"{frame.name} ({frame.file}{f':{frame.first_line}' if frame.first_line else ''})"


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
    lambda frame: f"{_with_source(frame)} ({frame.module}+{frame.start or 0:#x})",
)


def labels(frames: Iterable[Frame]) -> dict[Frame, str]:
    """Each frame's name in a report. Functions that share a name get the least that tells them apart."""
    namesakes: dict[str, dict[str, set[Frame]]] = {}
    for frame in frames:
        for each in frame.chain():
            namesakes.setdefault(each.name, {}).setdefault(each.kind, set()).add(each)
    found = {}
    for name, by_kind in namesakes.items():
        # A Python program's `main` keeps its name beside the interpreter's.
        first = next((kind for kind in (PYTHON, NATIVE) if kind in by_kind), KERNEL)
        for kind, group in by_kind.items():
            functions = _functions(group)
            spelled = _spell(set(functions.values()))
            for frame in group:
                label = spelled.get(functions.get(frame, UNKNOWN), name)
                found[frame] = (
                    f"{name} ({_module(frame) or kind})" if label == name and kind != first else label
                )
    return found


def _functions(namesakes: set[Frame]) -> dict[Frame, Frame]:
    """The function of each frame, where that is known. An inlined copy is the same as the original."""
    found = {
        frame: frame._replace(file=frame.home, line=None, first_file=None, inlined_in=None)
        for frame in namesakes
        if frame.start is not None or frame.file
    }
    originals = {function.file: function for function in found.values() if function.start is not None}
    for frame in found:
        if frame.inlined_in:
            found[frame] = originals.get(frame.file) or Frame(frame.name, file=frame.file)
    return found


def _spell(functions: set[Frame]) -> dict[Frame, str]:
    spelled: dict[Frame, str] = {}
    for spell in _SPELLINGS if len(functions) > 1 else ():
        spelled = {function: spell(function) for function in functions}
        if len(set(spelled.values())) == len(functions):
            break
    return spelled
