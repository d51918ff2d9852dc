"""The frame of a stack, which says in which function and on which line an address lies."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pmutrace.symbols.demangling import signature

NATIVE, KERNEL, PYTHON = "native", "kernel", "python"


class Frame(NamedTuple):
    name: str  # demangled, without parameters; `[file]` if the file has no symbol at the address
    kind: str = NATIVE
    module: str | None = None  # the path of the program or library
    file: str | None = None  # the source file
    line: int | None = None
    symbol: str | None = None  # as the linker spells it, if that differs from `name`
    start: int | None = None  # the function's offset in its module
    build_id: str | None = None
    first_line: int | None = None  # the line on which the function is defined
    first_file: str | None = None  # the file in which it is defined, if that differs from `file`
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


# Ways to tell apart functions that share a name, from the shortest to the most exact.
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
    """Each frame's name in a report. Functions that share a name get just enough added to tell them apart."""
    same_name: dict[str, dict[str, set[Frame]]] = {}  # by name, and then by kind
    for frame in set(frames):
        for each in frame.chain():
            same_name.setdefault(each.name, {}).setdefault(each.kind, set()).add(each)
    found = {}
    for name, by_kind in same_name.items():
        # Only one kind keeps the plain name. So a Python `main` is `main`, and the interpreter's is not.
        plain_kind = next((kind for kind in (PYTHON, NATIVE) if kind in by_kind), KERNEL)
        for kind, group in by_kind.items():
            functions = _functions(group) if len(group) > 1 else {}
            spelled = _spell(set(functions.values()))
            for frame in group:
                label = spelled.get(functions.get(frame, UNKNOWN), name)
                if label == name and kind != plain_kind:
                    label = f"{name} ({_module(frame) or kind})"
                found[frame] = label
    return found


def _functions(frames: set[Frame]) -> dict[Frame, Frame]:
    """The function of each frame, where that is known. An inlined copy counts as the original function."""
    found = {
        frame: frame._replace(file=frame.home, line=None, first_file=None, inlined_in=None)
        for frame in frames
        if frame.start is not None or frame.file
    }
    originals = {function.file: function for function in found.values() if function.start is not None}
    for frame in found:
        if frame.inlined_in:
            found[frame] = originals.get(frame.file) or Frame(frame.name, file=frame.file)
    return found


def _spell(functions: set[Frame]) -> dict[Frame, str]:
    """Label the functions in the first way that makes them all differ. A single function needs no label."""
    spelled: dict[Frame, str] = {}
    if len(functions) < 2:
        return spelled
    for spell in _SPELLINGS:
        spelled = {function: spell(function) for function in functions}
        if len(set(spelled.values())) == len(functions):
            break
    return spelled
