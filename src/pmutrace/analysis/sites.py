"""Name the rows of a stack's frames: by function, line, file or module."""

from __future__ import annotations

import os
import re
from collections.abc import Callable

from pmutrace.analysis.lttng_symbols import Functions
from pmutrace.analysis.rows import Site
from pmutrace.symbols.frame import KERNEL, PYTHON, Frame
from pmutrace.symbols.stored import Symbols

_IS_PYTHON, _IS_NAMELESS, _IS_RUNTIME, _IS_KERNEL = 1, 2, 4, 8  # as in native/fold/sites.c
_RUNTIME = re.compile(
    r"(^|/)((lib)?python[\d.]*\w?|lib(c|m|pthread)|ld-[-\w]+)(\.so[\d.]*)?$|/lib-dynload/|/pmutrace/_native/"
)
_IMPORT_PATH = re.compile(r".*/(?:(?:site|dist)-packages|python3\.\d+t?)/")
_SHARED_ROWS = (
    "an inlined function has no class in its name, so those of one name in one file share a row; "
    "--by line tells them apart"
)


def is_runtime(module: str | None) -> bool:
    """Whether it is the interpreter, the C library or our own tracer, through which Python code is run."""
    return bool(module and _RUNTIME.search(module))


class Sites:
    """Answers the fold's question for each address. The arguments are those of `summarize`."""

    def __init__(
        self,
        known: Symbols | Functions,
        by: str,
        naming: Callable[[Frame], str] | None,
        splits_lines: bool,
        keeps_frames: bool,
    ) -> None:
        self._known, self._by, self._naming = known, by, naming
        self._splits_lines, self._keeps_frames = splits_lines, keeps_frames
        self.notes: dict[str, None] = {}
        self._rows: dict[Frame, tuple[tuple[bytes, int], ...]] = {}
        self.by_key: dict[bytes, Site] = {}

    def lookup(
        self, pid: int, address: int, time: int, is_return: bool
    ) -> tuple[tuple[tuple[bytes, int], ...], int, int]:
        """Each row's key and traits, innermost first, and from when until when they are valid."""
        frame, since, until = self._known.find(pid, address, time, is_return)
        if frame not in self._rows:
            self._rows[frame] = tuple(map(self._row, frame.chain()))
            if frame.inlined_in and not self._by and not _is_c(frame):
                self.notes[_SHARED_ROWS] = None
        return self._rows[frame], since, until

    def _row(self, frame: Frame) -> tuple[bytes, int]:
        name = self._naming(frame) if self._naming else self._known.label(frame)
        site, traits = Site(frame.kind, name, frame.module, frame.home, frame.first_line, frame.name), 0
        if self._by == "module":
            name, site = _module(frame), Site(frame.kind, None, frame.module)
        elif self._by and not (frame.file and frame.line):
            name = f"{name} (no {self._by})"
            traits = _IS_NAMELESS | _IS_KERNEL if frame.kind == KERNEL else _IS_NAMELESS
            site = site._replace(file=None, line=None)
        elif self._by:
            traits = _IS_PYTHON if frame.kind == PYTHON else _IS_RUNTIME if is_runtime(frame.module) else 0
            if self._by == "line":
                site = site._replace(file=frame.file, line=frame.line)
                name = f"{site.place} in {site.function}" if self._splits_lines else site.place
            else:
                name, site = str(frame.file), Site(frame.kind, None, frame.module, frame.file)
        key = name.encode(errors="backslashreplace")
        # An inlined copy of a function may lack its line, so a site with a line replaces one without.
        if not self.by_key.setdefault(key, site).line and site.line:
            self.by_key[key] = site
        return key, 0 if self._keeps_frames else traits


def _is_c(frame: Frame) -> bool:
    return any((each.file or "").endswith(".c") for each in frame.chain())


def _module(frame: Frame) -> str:
    if frame.kind != PYTHON or not frame.file:
        return os.path.basename(frame.module or "") or (frame.name if frame.name[:1] == "[" else "[unknown]")
    return (
        frame.file[found.end() :]
        if (found := _IMPORT_PATH.match(frame.file))
        else os.path.basename(frame.file)
    )
