"""Read what the stack builder needs of a file that a process has mapped."""

from __future__ import annotations

import struct
from typing import BinaryIO, NamedTuple

from pmutrace.symbols import elf
from pmutrace.symbols.elf_headers import (
    PT_GNU_EH_FRAME,
    PT_LOAD,
    SHT_DYNSYM,
    SHT_SYMTAB,
    Header,
    Sections,
    Segment,
)

_DAMAGE = (OSError, struct.error, ValueError)
_RELATIVE_POINTER = b"\x01\x1b"  # .eh_frame_hdr's version, and the encoding that every linker uses
# A thread that is inside one of these functions has Python frames. The second covers a main thread that is in
# a part of the first that the compiler has moved elsewhere.
_RUN_PYTHON = ("_PyEval_EvalFrameDefault", "PyEval_EvalCode")
_MAX_NAMES_SIZE = 8 << 20  # A larger string table would take too long to search while samples wait.


class CodePlace(NamedTuple):
    """One address in a file, as native/unwind takes it. The addresses are those that the linker gave."""

    section: bytes = b""  # the file's .eh_frame; empty if it has none
    section_address: int = 0
    address: int = 0
    entry_point: int = 0
    runs_python: bool = False


NOWHERE = CodePlace()


class UnwindData(NamedTuple):
    section: bytes = b""  # .eh_frame
    section_address: int = 0
    loads: tuple[Segment, ...] = ()
    entry_point: int = 0
    python_functions: tuple[range, ...] = ()  # the addresses of the functions in _RUN_PYTHON

    def locate(self, offset: int) -> CodePlace:
        """Describe the code at an offset in the file."""
        for _, start, loaded_at, size in self.loads:
            if start <= offset <= start + size:
                address = offset - start + loaded_at
                runs_python = any(address in function for function in self.python_functions)
                return CodePlace(self.section, self.section_address, address, self.entry_point, runs_python)
        return NOWHERE


def read(file: BinaryIO) -> UnwindData:
    """The result is empty for a file that is damaged, or is not a 64-bit ELF file."""
    try:
        header = Header(file)
        if header.bits != 64:
            return UnwindData()
        loads = tuple(header.segments(PT_LOAD))
        try:
            sections = Sections(header)
            python_functions = _python_functions(header, sections)
            found = sections.named(".eh_frame")
            if found and (data := sections.data(found)):
                return UnwindData(data, found.address, loads, header.entry, python_functions)
        except _DAMAGE:  # The loader does not use sections, so a file with damaged ones can still run.
            python_functions = ()
        return UnwindData(*_section_from_segments(header, loads), loads, header.entry, python_functions)
    except _DAMAGE:
        return UnwindData()


def _section_from_segments(header: Header, loads: tuple[Segment, ...]) -> tuple[bytes, int]:
    """Find .eh_frame and its address through .eh_frame_hdr, which says where it begins but not its size."""
    for segment in header.segments(PT_GNU_EH_FRAME):
        index = header.read(segment.offset, 8)
        if index.startswith(_RELATIVE_POINTER):
            begin = segment.address + 4 + int.from_bytes(index[4:], "little", signed=True)
            for load in loads:
                if 0 <= (skipped := begin - load.address) < load.size:
                    return header.read(load.offset + skipped, load.size - skipped), begin
    return b"", 0


def _python_functions(header: Header, sections: Sections) -> tuple[range, ...]:
    for type_ in (SHT_DYNSYM, SHT_SYMTAB):
        for section in sections:
            if section.type != type_:
                continue
            names = sections.at(section.link)
            if names.size <= _MAX_NAMES_SIZE and _RUN_PYTHON[0].encode() in sections.data(names):
                functions = elf.symbol_table(header, sections, section).functions()
                if found := [each for each in functions if each.name in _RUN_PYTHON]:
                    return tuple(range(each.address, each.address + each.size) for each in found)
    return ()
