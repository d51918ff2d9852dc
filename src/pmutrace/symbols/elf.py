"""Read the functions, probe points and identity of an ELF file."""

from __future__ import annotations

import io
import lzma
import os
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from typing import Any, BinaryIO, NamedTuple

from pmutrace.errors import Error
from pmutrace.symbols import debug_files, sections
from pmutrace.symbols.plt import Plt

_SYMBOL = struct.Struct("<IBxHQQ")  # name, info, section, value, size
_SYMBOL_32 = struct.Struct("<IIIBxH")  # name, value, size, info, section
_FUNCTION, _SOURCE_FILE, _INDIRECT_FUNCTION = 2, 4, 10
_NOTE, _BUILD_ID_NOTE = struct.Struct("<III"), 3
_SEGMENTS = {64: struct.Struct("<I4xQQ8xQ16x"), 32: struct.Struct("<III4xI12x")}  # type, offset, at, size
_LOAD = 1
_MARK = struct.Struct("<QQQ")  # a USDT note's address, base and semaphore
_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
_MAX_UNPACKED = 256 << 20


class Function(NamedTuple):
    name: str
    address: int
    indirect: bool  # The address is that of code which chooses the real function.
    size: int
    file: str | None  # the source file of a static function


class Mark(NamedTuple):
    """A USDT probe."""

    name: str  # PROVIDER:NAME
    address: int
    semaphore: int
    arguments: str


class Elf:
    def __init__(self, path: str, file: Any) -> None:
        self._path, self._file = path, file
        self._sections = sections.Sections(file)

    def has_section(self, name: str) -> bool:
        return self._sections.named(name) is not None

    def file_offset(self, address: int) -> int:
        for offset in self._file.address_offsets(address):
            return int(offset)
        raise Error(
            f"{self._path} has no contents at the address {address:#x}: is it only debug information?"
        )

    def loads(self) -> list[tuple[int, int, int]]:
        """Each loaded segment's first address, its end, and what to add to an address for its file offset."""
        # The library's own walk parses every section, for the sake of the dynamic segment.
        layout = _SEGMENTS[self._file.elfclass]
        self._file.stream.seek(self._file["e_phoff"])
        headers = layout.iter_unpack(self._file.stream.read(layout.size * self._file["e_phnum"]))
        return [(at, at + size, offset - at) for kind, offset, at, size in headers if kind == _LOAD]

    def is_code(self, address: int) -> bool:
        return any(start <= address < end for start, end in self.code_ranges())

    def build_id(self) -> str:
        notes = [self._sections.data(each) for each in self._sections if each.type == sections.NOTE]
        notes = notes or [segment.data() for segment in self._file.iter_segments("PT_NOTE")]
        return next(filter(None, map(build_id_in, notes)), "")

    def functions(self) -> list[Function]:
        """Those that it defines, with those of its separate debug file."""
        found = self.own_functions()
        if stream := self.debug_file():
            with stream, suppress(Error), reading(self._path, stream) as debug:
                found += debug.own_functions()
        return found

    def debug_file(self, roots: Sequence[str] = ("",)) -> BinaryIO | None:
        """The separate debug file of this very build, open."""
        build_id, link = self.build_id(), self._sections.data(self._sections.named(".gnu_debuglink"))
        name, checksum = os.fsdecode(link.partition(b"\0")[0]), int.from_bytes(link[-4:], "little")
        for stream in debug_files.candidates(self._path, build_id, name, roots):
            with suppress(Error), reading(self._path, stream, any_class=True) as debug:
                if debug.build_id() == build_id if build_id else debug_files.checksum(stream) == checksum:
                    return stream
            stream.close()
        return None

    def packed_symbols(self) -> BinaryIO | None:
        """The small ELF file that Fedora and its relatives leave in a stripped one."""
        if not (packed := self._sections.data(self._sections.named(".gnu_debugdata"))):
            return None
        try:
            return io.BytesIO(lzma.LZMADecompressor().decompress(packed, _MAX_UNPACKED))
        except lzma.LZMAError:
            return None

    def code_ranges(self) -> list[tuple[int, int]]:
        return [(s.address, s.address + s.size) for s in self._sections if s.flags & sections.EXECUTABLE]

    def plt(self) -> Plt:
        return Plt(self._sections, self._file["e_machine"] if self._file.elfclass == 64 else "")

    def imports(self) -> set[str]:
        """The names that it takes from other files."""
        return {
            sections.text(names, at)
            for names, symbols in self.tables(sections.DYNSYM)
            for at, _, section, _, _ in symbols
            if at and not section
        }

    def tables(self, *kinds: int) -> Iterator[tuple[bytes, Iterator[tuple[int, ...]]]]:
        """Each symbol table's strings, and the name, info, section, value and size of each symbol in it."""
        # The library takes a hundred times as long to make an object of each symbol.
        for table in (each for kind in kinds for each in self._sections if each.type == kind):
            names, data = self._sections.data(self._sections.at(table.link)), self._sections.data(table)
            if self._file.elfclass == 64:
                yield names, _SYMBOL.iter_unpack(data)
            else:
                yield names, map(itemgetter(0, 3, 4, 1, 2), _SYMBOL_32.iter_unpack(data))

    def own_functions(self) -> list[Function]:
        found = []
        for names, symbols in self.tables(sections.SYMTAB, sections.DYNSYM):
            source = None
            for at, info, section, address, size in symbols:
                kind, is_local = info & 0xF, info >> 4 == 0
                if kind == _SOURCE_FILE:
                    source = sections.text(names, at) or None
                elif section and kind in (_FUNCTION, _INDIRECT_FUNCTION):
                    file = source if is_local else None
                    found.append(Function(sections.text(names, at), address, kind != _FUNCTION, size, file))
        return found

    def marks(self) -> list[Mark]:
        base = self._file.get_section_by_name(".stapsdt.base")
        found = []
        for note in self._notes(".note.stapsdt"):
            data = note["n_descdata"]
            address, linked_base, semaphore = _MARK.unpack_from(data)
            provider, name, arguments = os.fsdecode(data[_MARK.size :]).split("\0")[:3]
            moved = base["sh_addr"] - linked_base if base is not None else 0  # by prelinking
            found.append(
                Mark(f"{provider}:{name}", address + moved, semaphore and semaphore + moved, arguments)
            )
        return found

    def _notes(self, section_name: str) -> list[Any]:
        section = self._file.get_section_by_name(section_name)
        return list(section.iter_notes()) if hasattr(section, "iter_notes") else []


def build_id_in(notes: bytes) -> str:
    at = 0
    while at + _NOTE.size <= len(notes):
        name_size, size, kind = _NOTE.unpack_from(notes, at)
        name = at + _NOTE.size
        body = name + (name_size + 3 & ~3)
        if kind == _BUILD_ID_NOTE and notes[name : name + name_size] == b"GNU\0":
            return notes[body : body + size].hex()
        at = body + (size + 3 & ~3)
    return ""


def same_build(own: str, recorded: str) -> bool:
    """perf pads a short build id with zeros to 20 bytes, and cuts a longer one."""
    return bool(own) and own.ljust(40, "0")[:40] == recorded.ljust(40, "0")[:40]


@contextmanager
def reading(path: str, stream: BinaryIO, native: bool = False, any_class: bool = False) -> Iterator[Elf]:
    """A little-endian file, 64-bit unless `any_class`. Damage met while it is open becomes an Error."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        stream.seek(0)
        if stream.read(4) != b"\x7fELF":
            raise Error(f"{path} is no ELF file; to probe a script, name its interpreter")
        file = ELFFile(stream)
        is_foreign = native and file["e_machine"] != _MACHINES.get(os.uname().machine)
        is_code = file.little_endian and file["e_type"] in ("ET_EXEC", "ET_DYN")
        if is_foreign or not is_code or not (any_class or file.elfclass == 64):
            raise Error(f"{path} is not a 64-bit program or library for this machine")
        yield Elf(path, file)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ELFError, ConstructError, struct.error, ValueError, OverflowError, MemoryError) as error:
        raise Error(f"{path} is a damaged ELF file: {error}") from None


@contextmanager
def opened(path: str) -> Iterator[Elf]:
    """A program or library for this machine."""
    try:
        with open(path, "rb") as stream, reading(path, stream, native=True) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
