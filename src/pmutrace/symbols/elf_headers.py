"""Read the headers of an ELF file, which say where its segments and sections are.

This does not use pyelftools: importing that takes a tenth of a second, and a recorder reads these headers
while samples wait in its buffers. For a damaged file, the code here raises ValueError or struct.error.
"""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
EM_X86_64, EM_AARCH64 = 62, 183
MACHINES = {"x86_64": EM_X86_64, "aarch64": EM_AARCH64}  # by the name that uname gives
PT_LOAD, PT_NOTE, PT_GNU_EH_FRAME = 1, 4, 0x6474E550
SHT_SYMTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 7, 8, 11
SHF_EXECINSTR, _SHF_COMPRESSED = 0x4, 0x800
_SHN_XINDEX = 0xFFFF

_BITS = {b"\x01\x01": 32, b"\x02\x01": 64}  # by the class and the byte order, which must be little-endian
_FILE_HEADER = {64: struct.Struct("<16xHH4xQQQ8xH2xHH"), 32: struct.Struct("<16xHH4xIII8xH2xHH")}
_SEGMENT = {64: struct.Struct("<I4xQQ8xQ16x"), 32: struct.Struct("<III4xI12x")}
_SECTION = {64: struct.Struct("<IIQQQQI12xQ"), 32: struct.Struct("<IIIIIII8xI")}
_COMPRESSION_HEADER_SIZE = {64: 24, 32: 12}
_MAX_UNPACKED = 1 << 30


class BigEndian(ValueError):
    """The file is for a big-endian machine."""


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size: int  # in the file


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    entry_size: int


class Header:
    """The file header, with the table of segments. The stream must stay open while this is used."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._length = stream.seek(0, io.SEEK_END)
        start = self.read(0, 6)
        if start[5] == 2:
            raise BigEndian
        if not start.startswith(MAGIC) or start[4:] not in _BITS:
            raise ValueError("its header is not valid")
        self.bits = _BITS[start[4:]]
        layout = _FILE_HEADER[self.bits]
        fields: tuple[int, ...] = layout.unpack(self.read(0, layout.size))
        self.type, self.machine, self.entry, self._segments_offset, self.sections_offset = fields[:5]
        self._segment_count, self.section_count, self.names_index = fields[5:]

    def segments(self, type_: int) -> list[Segment]:
        layout = _SEGMENT[self.bits]
        table = self.read(self._segments_offset, self._segment_count * layout.size)
        return [Segment(*row) for row in layout.iter_unpack(table) if row[0] == type_]

    def read(self, offset: int, size: int) -> bytes:
        if offset + size > self._length:
            raise ValueError("a part of it lies past the end of the file")
        self._stream.seek(offset)
        return self._stream.read(size)


class Sections:
    """The table of sections. It is empty if the table was stripped from the file."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._all: list[Section] = []
        if not header.sections_offset:
            return
        layout = _SECTION[header.bits]
        # If a number is too large for the file header, the first section holds it.
        first = Section(*layout.unpack(header.read(header.sections_offset, layout.size)))
        count = header.section_count or first.size
        names_index = first.link if header.names_index == _SHN_XINDEX else header.names_index
        rows = list(layout.iter_unpack(header.read(header.sections_offset, count * layout.size)))
        self._all = [Section("", *row[1:]) for row in rows]
        names = self.data(self.at(names_index)) if rows else b""
        self._all = [Section(name_at(names, row[0]), *row[1:]) for row in rows]

    def __iter__(self) -> Iterator[Section]:
        return iter(self._all)

    def at(self, index: int) -> Section:
        if index >= len(self._all):
            raise ValueError(f"it has no section {index}")
        return self._all[index]

    def named(self, name: str) -> Section | None:
        return next((section for section in self._all if section.name == name), None)

    def data(self, section: Section | None) -> bytes:
        """The contents of a section, decompressed. They are empty if there is no such section."""
        if section is None or section.type == SHT_NOBITS:
            return b""
        data = self._header.read(section.offset, section.size)
        if not section.flags & _SHF_COMPRESSED:
            return data
        try:
            packed = data[_COMPRESSION_HEADER_SIZE[self._header.bits] :]
            return zlib.decompressobj().decompress(packed, _MAX_UNPACKED)
        except zlib.error as error:
            raise ValueError(error) from None


def name_at(names: bytes, offset: int) -> str:
    """The name at an offset in a string table, without a symbol's `@version`."""
    end = names.find(0, offset)
    return names[offset : max(end, offset)].partition(b"@")[0].decode(errors="replace")
