"""Read the descriptions of tracepoints that perf copies from tracefs."""

from __future__ import annotations

import re
from typing import NamedTuple

from pmutrace.trace import model
from pmutrace.trace.perfdata.binary import Bytes, Malformed

MAX_FIELDS = 512
FIXED, DATA_LOC, REL_LOC, TAIL = range(4)  # as in native/perfdata/converter.h

_MAGIC = b"\x17\x08Dtracing"
_LINE = re.compile(
    r"^\tfield:([^;\n]{1,256});\s{1,4}offset:(\d{1,5});\s{1,4}size:(\d{1,5});(?:\s{1,4}signed:(\d);)?",
    re.MULTILINE | re.ASCII,
)
_PLACES = {"__data_loc": DATA_LOC, "__rel_loc": REL_LOC}
_SIZES = {"u16": 2, "s16": 2, "short": 2, "u32": 4, "s32": 4, "int": 4, "u64": 8, "s64": 8}


class RawField(NamedTuple):
    name: str
    place: int
    offset: int
    size: int
    element: model.Integer | None  # None for text
    is_array: bool


class Tracepoint(NamedTuple):
    system: str
    name: str
    fields: tuple[RawField, ...]


def parse(data: bytes, order: str) -> dict[int, Tracepoint]:
    """The tracepoints by their ids."""
    source = Bytes(data, order)
    if source.take(len(_MAGIC)) != _MAGIC:
        raise Malformed("does not start as tracing data does")
    source.terminated_text()
    long_size = source.unpack("BBI")[1]
    for _ in ("header_page", "header_event"):
        source.terminated_text()
        source.take(source.number("Q"))
    found = _system(source, "ftrace", long_size)
    for _ in range(source.number("I")):
        found |= _system(source, source.terminated_text(), long_size)
    return found


def _system(source: Bytes, system: str, long_size: int) -> dict[int, Tracepoint]:
    found = {}
    for _ in range(source.number("I")):
        text = source.text(source.number("Q")).partition("\nprint fmt:")[0]
        head = re.match(r"name: (\S+)\nID: (\d{1,10})\n", text, re.ASCII)
        lines = _LINE.findall(text)
        if not head or len(lines) > MAX_FIELDS:
            raise Malformed(f"has a tracepoint with no name, or with over {MAX_FIELDS} fields")
        fields = (_field(*line, long_size=long_size) for line in lines)
        own = tuple(field for field in fields if not field.name.startswith("common_"))
        found[int(head[2])] = Tracepoint(system, head[1], own)
    return found


def _field(declaration: str, offset: str, size_text: str, signed: str, *, long_size: int) -> RawField:
    before, bracket, rest = declaration.partition("[")
    length, _, after = rest.rpartition("]")
    *words, name = ["", *f"{before} {after}".replace("*", " * ").split()]
    size = int(size_text)
    place = next((_PLACES[word] for word in words if word in _PLACES), FIXED if size else TAIL)
    base = 16 if "*" in words else 10
    if place == FIXED and not bracket and size in (1, 2, 4, 8):
        return RawField(name, place, int(offset), size, model.Integer(size, signed == "1", base), False)
    if words[-1:] == ["char"] and "unsigned" not in words:
        return RawField(name, place, int(offset), size, None, False)
    if length.isascii() and length.isdigit() and int(length):
        item = size // int(length)
    elif "*" in words or "long" in words:
        item = 8 if words.count("long") > 1 else long_size
    else:
        item = _SIZES.get("".join(words[-1:]).lstrip("_"), 1)
    is_whole = item in (1, 2, 4, 8) and (place != FIXED or size % item == 0)
    element = model.Integer(item, signed == "1", base) if is_whole else model.U8
    return RawField(name, place, int(offset), size, element, True)
