"""An ELF file's table of sections, read once: pyelftools parses it again for each question."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

SYMTAB, NOTE, NOBITS, DYNSYM = 2, 7, 8, 11
EXECUTABLE, _COMPRESSED = 0x4, 0x800
_HEADERS = {64: struct.Struct("<IIQQQQI12xQ"), 32: struct.Struct("<IIIIIII8xI")}
_COMPRESSION_HEADERS = {64: 24, 32: 12}
_MAX_UNPACKED = 1 << 30


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    entry_size: int


class Sections:
    """Raises ValueError or struct.error for a damaged file."""

    def __init__(self, file: Any) -> None:
        """`file` is a pyelftools ELFFile."""
        self._stream: BinaryIO = file.stream
        self._length, self._class = file.stream_len, file.elfclass
        header = _HEADERS[self._class]
        rows = list(header.iter_unpack(self._read(file["e_shoff"], file.num_sections() * header.size)))
        self._all = [Section("", *row[1:]) for row in rows]
        names = self.data(self.at(file.get_shstrndx())) if rows else b""
        self._all = [Section(text(names, row[0]), *row[1:]) for row in rows]

    def __iter__(self) -> Iterator[Section]:
        return iter(self._all)

    def at(self, index: int) -> Section:
        if index >= len(self._all):
            raise ValueError(f"it has no section {index}")
        return self._all[index]

    def named(self, name: str) -> Section | None:
        return next((section for section in self._all if section.name == name), None)

    def data(self, section: Section | None) -> bytes:
        if section is None or section.type == NOBITS:
            return b""
        data = self._read(section.offset, section.size)
        if not section.flags & _COMPRESSED:
            return data
        try:
            return zlib.decompressobj().decompress(data[_COMPRESSION_HEADERS[self._class] :], _MAX_UNPACKED)
        except zlib.error as error:
            raise ValueError(error) from None

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._length:
            raise ValueError("a section lies past its end")
        self._stream.seek(offset)
        return self._stream.read(size)


def text(names: bytes, at: int) -> str:
    """A name in a table of strings, without a symbol's version."""
    end = names.find(0, at)
    return names[at : max(end, at)].partition(b"@")[0].decode(errors="replace")
