"""Read the .eh_frame section of a file that a process has mapped."""

from __future__ import annotations

import io
import struct
from typing import BinaryIO, NamedTuple

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_HEADER = struct.Struct("<24xQQQ8xH2xHH")  # entry point; places and numbers of segments and sections; names
_SEGMENT = struct.Struct("<I4xQQ8xQ16x")  # type, offset, address, size
_SECTION = struct.Struct("<II8xQQQ24x")  # name, type, address, offset, size
_LOAD, _EH_FRAME_HEADER = 1, 0x6474E550  # PT_*
_NO_BITS = 8  # SHT_*
_RELATIVE_POINTER = b"\x01\x1b"  # .eh_frame_hdr's version, and the encoding that every linker gives


class UnwindData(NamedTuple):
    section: bytes = b""
    address: int = 0
    loads: tuple[tuple[int, int, int], ...] = ()  # offset in the file, address and size
    entry: int = 0

    def locate(self, offset: int) -> tuple[bytes, int, int, int]:
        """The section, its address, the address of a place in the file, and that of the entry point."""
        for start, address, size in self.loads:
            if start <= offset <= start + size:
                return self.section, self.address, offset - start + address, self.entry
        return NOWHERE


NOWHERE = (b"", 0, 0, 0)


def read(file: BinaryIO) -> UnwindData:
    """A file that is damaged has none. This runs while samples wait, and pyelftools would take too long."""
    try:
        return _read(file)
    except (OSError, struct.error, IndexError, ValueError):
        return UnwindData()


def _read(file: BinaryIO) -> UnwindData:
    length = file.seek(0, io.SEEK_END)

    def part(offset: int, size: int) -> bytes:
        file.seek(min(offset, length))
        return file.read(min(size, length))

    if not (header := part(0, _HEADER.size)).startswith(_MAGIC):
        return UnwindData()
    entry, segments_at, sections_at, segment_count, section_count, names_index = _HEADER.unpack(header)
    segments = list(_SEGMENT.iter_unpack(part(segments_at, segment_count * _SEGMENT.size)))
    loads = tuple(segment[1:] for segment in segments if segment[0] == _LOAD)
    sections = list(_SECTION.iter_unpack(part(sections_at, section_count * _SECTION.size)))
    names = part(*sections[names_index][3:]) if sections else b""
    for name, kind, address, offset, size in sections:
        if names.startswith(b".eh_frame\0", name) and kind != _NO_BITS:
            return UnwindData(part(offset, size), address, loads, entry)
    # A file with no table of sections still says where this one begins.
    for kind, offset, address, _ in segments:
        if kind == _EH_FRAME_HEADER and (index := part(offset, 8)).startswith(_RELATIVE_POINTER):
            begin = address + 4 + int.from_bytes(index[4:], "little", signed=True)
            for start, loaded_at, size in loads:
                if 0 <= (skipped := begin - loaded_at) < size:
                    return UnwindData(part(start + skipped, size - skipped), begin, loads, entry)
    return UnwindData()
