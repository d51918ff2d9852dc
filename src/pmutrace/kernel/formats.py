"""Read tracefs's description of a tracepoint's record."""

from __future__ import annotations

import os
from functools import cache

from pmutrace.system import tracefs
from pmutrace.tuples import NamedTuple


class Field(NamedTuple):
    name: str
    type: str  # the C type, without an array's brackets
    offset: int
    size: int
    signed: bool
    length: str | None  # what is between an array's brackets
    location: str  # "__data_loc" or "__rel_loc" if the field holds only the position of its data


class Format(NamedTuple):
    id: int
    fields: tuple[Field, ...]


@cache  # System calls share most of their lines.
def _field(line: str) -> Field:
    declaration, *facts = line.split(";")[:4]
    offset, size, signed = (int(fact.partition(":")[2]) for fact in facts)
    before, bracket, rest = declaration.partition("[")
    length, _, after = rest.rpartition("]")
    *words, name = f"{before} {after}".replace("*", " * ").split()
    location = words.pop(0) if words[0] in ("__data_loc", "__rel_loc") else ""
    return Field(name, " ".join(words), offset, size, bool(signed), length if bracket else None, location)


def parse(text: str) -> Format:
    # A blank line ends the fields that all records share, which a program cannot read.
    common, _, own = text.partition("\nprint fmt:")[0].partition("\n\n")
    return Format(int(common.partition("ID:")[2].split()[0]), tuple(map(_field, own.split("\tfield:")[1:])))


@cache
def _events() -> str:
    return f"{tracefs.root()}/events"


def read(subsystem: str, name: str) -> Format:
    fd = os.open(f"{_events()}/{subsystem}/{name}/format", os.O_RDONLY)
    try:
        data = b""
        while b"\nprint fmt:" not in data and (more := os.read(fd, 4096)):
            data += more
    finally:
        os.close(fd)
    return parse(data.decode(errors="replace"))
