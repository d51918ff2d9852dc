"""Read the map in which a JIT compiler names its code, /tmp/perf-PID.map."""

from __future__ import annotations

import io
import os
import re
import time
from typing import BinaryIO

from pmutrace.symbols import symtab
from pmutrace.symbols.debug_files import open_regular

_FRESH_SECONDS = 1.0


class LiveMap:
    """The map of a process that runs now or ran a moment ago. A container has its own /tmp and pids."""

    def __init__(self, pid: int, began: float) -> None:
        """`began` is the recording's start, in seconds since the epoch."""
        self._started = _started(pid, began)
        self._folder: int | None = None
        self._path = f"/tmp/perf-{pid}.map"
        self._file: BinaryIO | None = None
        self._table = symtab.Table()
        self._size_read = 0
        self._fresh_until = 0.0
        try:
            with open(f"/proc/{pid}/status", "rb") as file:
                inner = re.search(rb"(?m)^NSpid:.*\s(\d+)$", file.read())
            self._folder = os.open(f"/proc/{pid}/root/tmp", os.O_PATH | os.O_DIRECTORY)
            self._path = f"/proc/self/fd/{self._folder}/perf-{int(inner[1]) if inner else pid}.map"
        except OSError:
            pass

    def hold(self) -> None:
        """Open the file, if it is there yet. Some compilers remove it as they exit."""
        self._file = self._file or open_regular(self._path)

    @property
    def table(self) -> symtab.Table:
        """The compiler adds to its map while it runs, so the map is read again when it has grown."""
        if time.monotonic() >= self._fresh_until:
            self._read_if_changed()
            self._fresh_until = time.monotonic() + _FRESH_SECONDS
        return self._table

    def _read_if_changed(self) -> None:
        if newest := open_regular(self._path):
            if self._file:
                self._file.close()
            self._file = newest
        if self._file and (size := os.fstat(self._file.fileno()).st_size) != self._size_read:
            self._size_read = size
            self._file.seek(0)
            copy = open(self._file.fileno(), "rb", closefd=False)  # noqa: SIM115
            # An earlier process with the same pid may have left its map behind.
            self._table = read(copy, self._started - 1, float("inf"))

    def close(self) -> None:
        if self._file:
            self._file.close()
        if self._folder is not None:
            os.close(self._folder)
        self._file = self._folder = None


def read(file: BinaryIO | None, earliest: float, latest: float) -> symtab.Table:
    """Read a map and close it. The table is empty unless the map was last written between the two times."""
    if file is None:
        return symtab.Table()
    with io.TextIOWrapper(file, errors="replace") as lines:
        is_current = earliest <= os.fstat(file.fileno()).st_mtime <= latest
        return symtab.of_jit_map(lines) if is_current else symtab.Table()


def _started(pid: int, otherwise: float) -> float:
    """When a process started, in seconds since the epoch, or `otherwise` if it has ended."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
    except OSError:
        return otherwise
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + ticks / os.sysconf("SC_CLK_TCK")
