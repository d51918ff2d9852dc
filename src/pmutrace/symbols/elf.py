"""Read what pmutrace needs of a program or library: its functions, its USDT probes and its build id."""

from __future__ import annotations

import io
import lzma
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

from pmutrace.errors import Error
from pmutrace.symbols import debug_files, elf_headers
from pmutrace.symbols.elf_headers import PT_LOAD, PT_NOTE, SHF_EXECINSTR, SHT_DYNSYM, SHT_NOTE, SHT_SYMTAB
from pmutrace.symbols.elf_symbols import Function as Function
from pmutrace.symbols.elf_symbols import SymbolTable
from pmutrace.symbols.plt import Plt

_NOTE_HEADER = struct.Struct("<III")  # the size of the owner's name, the size of the contents, the type
_NT_GNU_BUILD_ID = 3
_USDT_NOTE = struct.Struct("<QQQ")  # the addresses of the probe, of .stapsdt.base, and of the semaphore
_MAX_UNPACKED = 256 << 20


class Mark(NamedTuple):
    """A USDT probe."""

    name: str  # PROVIDER:NAME
    address: int
    semaphore: int
    arguments: str


class Elf:
    """An open ELF file. Get one from `reading` or `opened`."""

    def __init__(self, path: str, header: elf_headers.Header) -> None:
        self._path, self._header = path, header
        self._sections = elf_headers.Sections(header)

    def has_section(self, name: str) -> bool:
        return self._sections.named(name) is not None

    def file_offset(self, address: int) -> int:
        for start, end, shift in self.loads():
            if start <= address < end:
                return address + shift
        raise Error(
            f"{self._path} has no contents at the address {address:#x}: is it only debug information?"
        )

    def loads(self) -> list[tuple[int, int, int]]:
        """Each loaded segment's first address, its end, and what to add to an address for its file offset."""
        segments = self._header.segments(PT_LOAD)
        return [(each.address, each.address + each.size, each.offset - each.address) for each in segments]

    def code_ranges(self) -> list[tuple[int, int]]:
        return [(s.address, s.address + s.size) for s in self._sections if s.flags & SHF_EXECINSTR]

    def is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.code_ranges())

    def build_id(self) -> str:
        notes = [self._sections.data(each) for each in self._sections if each.type == SHT_NOTE]
        notes = notes or [self._header.read(s.offset, s.size) for s in self._header.segments(PT_NOTE)]
        return next(filter(None, map(build_id_in, notes)), "")

    def symbol_tables(self, types: tuple[int, ...] = (SHT_SYMTAB, SHT_DYNSYM)) -> list[SymbolTable]:
        return [
            symbol_table(self._header, self._sections, section)
            for type_ in types
            for section in self._sections
            if section.type == type_
        ]

    def functions(self) -> list[Function]:
        """The functions that the file defines, including those that only its separate debug file names."""
        tables = self.symbol_tables()
        if stream := self.debug_file():
            with stream, suppress(Error), reading(self._path, stream) as debug:
                tables += debug.symbol_tables()
        return [function for table in tables for function in table.functions()]

    def imports(self) -> set[str]:
        """The names that the file takes from other files."""
        return {name for table in self.symbol_tables((SHT_DYNSYM,)) for name in table.imports()}

    def debug_file(self, roots: Sequence[str] = ("",)) -> BinaryIO | None:
        """Open the separate debug file of this file. One that belongs to another build is never used."""
        build_id, link = self.build_id(), self._section_data(".gnu_debuglink")
        name, checksum = os.fsdecode(link.partition(b"\0")[0]), int.from_bytes(link[-4:], "little")
        for stream in debug_files.candidates(self._path, build_id, name, roots):
            with suppress(Error), reading(self._path, stream, any_class=True) as debug:
                matches = debug.build_id() == build_id if build_id else debug_files.crc32(stream) == checksum
                if matches:
                    return stream
            stream.close()
        return None

    def packed_symbols(self) -> BinaryIO | None:
        """The small ELF file with symbols that Fedora and similar systems put inside a stripped file."""
        if not (packed := self._section_data(".gnu_debugdata")):
            return None
        try:
            return io.BytesIO(lzma.LZMADecompressor().decompress(packed, _MAX_UNPACKED))
        except lzma.LZMAError:
            return None

    def plt(self) -> Plt:
        return Plt(self._sections, self._header.machine if self._header.bits == 64 else 0)

    def marks(self) -> list[Mark]:
        """The file's USDT probes."""
        base = self._sections.named(".stapsdt.base")
        found = []
        for _, _, data in _notes(self._section_data(".note.stapsdt")):
            address, linked_base, semaphore = _USDT_NOTE.unpack_from(data)
            provider, name, arguments = os.fsdecode(data[_USDT_NOTE.size :]).split("\0")[:3]
            # Prelinking moves the sections, and does not change the notes.
            moved = base.address - linked_base if base else 0
            if semaphore:
                semaphore += moved
            found.append(Mark(f"{provider}:{name}", address + moved, semaphore, arguments))
        return found

    def _section_data(self, name: str) -> bytes:
        return self._sections.data(self._sections.named(name))


def symbol_table(
    header: elf_headers.Header, sections: elf_headers.Sections, section: elf_headers.Section
) -> SymbolTable:
    names = sections.data(sections.at(section.link))
    return SymbolTable(sections.data(section), names, header.bits, section.type == SHT_SYMTAB)


def _notes(data: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """The owner, the type and the contents of each note. Owner and contents are padded to 4 bytes."""
    offset = 0
    while offset + _NOTE_HEADER.size <= len(data):
        owner_size, size, type_ = _NOTE_HEADER.unpack_from(data, offset)
        owner = offset + _NOTE_HEADER.size
        contents = owner + (owner_size + 3) // 4 * 4
        yield data[owner : owner + owner_size], type_, data[contents : contents + size]
        offset = contents + (size + 3) // 4 * 4


def build_id_in(notes: bytes) -> str:
    """The build id among some ELF notes, in hexadecimal, or "" if there is none."""
    for owner, type_, contents in _notes(notes):
        if (owner, type_) == (b"GNU\0", _NT_GNU_BUILD_ID):
            return contents.hex()
    return ""


def same_build(own: str, recorded: str) -> bool:
    """Compare two build ids. perf pads a short one with zeros to 20 bytes, and cuts a longer one."""
    return bool(own) and own.ljust(40, "0")[:40] == recorded.ljust(40, "0")[:40]


@contextmanager
def reading(path: str, stream: BinaryIO, native: bool = False, any_class: bool = False) -> Iterator[Elf]:
    """Read a little-endian program or library. Damage that is found inside the `with` block raises Error.

    The file must be 64-bit, unless `any_class` is set. With `native`, it must be for this machine.
    """
    unsuitable = Error(f"{path} is not a 64-bit program or library for this machine")
    try:
        stream.seek(0)
        if stream.read(4) != elf_headers.MAGIC:
            raise Error(f"{path} is no ELF file; to probe a script, name its interpreter")
        header = elf_headers.Header(stream)
        is_foreign = native and header.machine != elf_headers.MACHINES.get(os.uname().machine)
        is_code = header.type in (elf_headers.ET_EXEC, elf_headers.ET_DYN)
        if is_foreign or not is_code or not (any_class or header.bits == 64):
            raise unsuitable
        yield Elf(path, header)
    except elf_headers.BigEndian:
        raise unsuitable from None
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (struct.error, ValueError, OverflowError, MemoryError) as error:
        raise Error(f"{path} is a damaged ELF file: {error}") from None


@contextmanager
def opened(path: str) -> Iterator[Elf]:
    """Open a program or library that is built for this machine."""
    try:
        with open(path, "rb") as stream, reading(path, stream, native=True) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
