"""Find the tracepoints of running native programs, in the files that native/preload/listing.c keeps open."""

from __future__ import annotations

import os

from pmutrace.tuples import NamedTuple

_LINK = "/memfd:pmutrace-tracepoints-1 (deleted)"
_MAX_SIZE = 16 << 20


class Field(NamedTuple):
    name: str
    type: str  # LTTng's word for it
    is_only_for_filters: bool


class Tracepoint(NamedTuple):
    name: str
    level: int
    pid: int
    program: str
    fields: tuple[Field, ...] | None  # None if an older pmutrace started the program.


def running() -> list[Tracepoint]:
    """The tracepoints of every process whose descriptors this user may see."""
    found = []
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
        try:
            found += _of_process(pid)
        except OSError:
            continue  # It has ended, or it is another user's.
    return found


def _of_process(pid: int) -> list[Tracepoint]:
    for entry in list(os.scandir(f"/proc/{pid}/fd")):
        try:
            if os.readlink(entry.path) != _LINK:
                continue
        except FileNotFoundError:
            continue
        program = _read(f"/proc/{pid}/comm")[0]
        lines, known = _read(entry.path), {}
        for line, following in zip(lines, [*lines[1:], ""], strict=True):
            level, _, name = line.partition(" ")
            if level.isdecimal() and len(level) < 10:
                known[name] = Tracepoint(name, int(level), pid, program, _fields(following))
        return [known[name] for name in sorted(known)]
    return []


def _fields(line: str) -> tuple[Field, ...] | None:
    first, *words = line.split(" ")
    if first != "fields":
        return None
    parts = (word.split(":") for word in words if word.count(":") == 2)
    return tuple(Field(name, type_, flag == "1") for name, type_, flag in parts)


def _read(path: str) -> list[str]:
    """A file's lines, escaped where they are not safe to print."""
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb") as file:
        lines = (file.read(_MAX_SIZE) or b"").decode(errors="replace").split("\n")
    return [line if line.isprintable() else ascii(line)[1:-1] for line in lines]
