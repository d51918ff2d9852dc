"""Find the places in an ELF file that can be probed."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from pmutrace.errors import Error
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_SYMBOL = struct.Struct("<IBxHQ8x")  # name, info, section, value
_FUNCTION, _INDIRECT_FUNCTION = 2, 10
_MARK = struct.Struct("<QQQ")  # a USDT note's address, base and semaphore
_MACHINES = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64"}
_DEBUG_FILES = "/usr/lib/debug/.build-id"


class Function(NamedTuple):
    name: str
    address: int
    indirect: bool  # The address is that of code which chooses the real function.


class Mark(NamedTuple):
    """A USDT probe."""

    name: str  # PROVIDER:NAME
    address: int
    semaphore: int
    arguments: str


class Elf:
    def __init__(self, path: str, file: Any) -> None:
        self._path, self._file = path, file

    def has_section(self, name: str) -> bool:
        return self._file.get_section_by_name(name) is not None

    def file_offset(self, address: int) -> int:
        for offset in self._file.address_offsets(address):
            return int(offset)
        raise Error(
            f"{self._path} has no contents at the address {address:#x}: is it only debug information?"
        )

    def functions(self) -> list[Function]:
        """Those that it defines, with those of its separate debug file."""
        found = self._own_functions()
        for note in self._notes(".note.gnu.build-id"):
            build = note["n_descdata"].hex()
            if os.path.isfile(debug_file := f"{_DEBUG_FILES}/{build[:2]}/{build[2:]}.debug"):
                with opened(debug_file) as debug:
                    found += debug._own_functions()
        return found

    def _own_functions(self) -> list[Function]:
        found = []
        for table in (*self._file.iter_sections("SHT_SYMTAB"), *self._file.iter_sections("SHT_DYNSYM")):
            # The library takes a hundred times as long to make an object of each symbol.
            names = table.stringtable.data()
            for at, info, section, address in _SYMBOL.iter_unpack(table.data()):
                if section and info & 0xF in (_FUNCTION, _INDIRECT_FUNCTION):
                    name = os.fsdecode(names[at : names.index(0, at)]).partition("@")[0]
                    found.append(Function(name, address, info & 0xF == _INDIRECT_FUNCTION))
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


@contextmanager
def opened(path: str) -> Iterator[Elf]:
    """A 64-bit program or library for this machine. Damage that is met while it is open becomes an Error."""
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError
    from elftools.elf.elffile import ELFFile

    try:
        with open(path, "rb") as stream:
            if stream.read(4) != b"\x7fELF":
                raise Error(f"{path} is no ELF file; to probe a script, name its interpreter")
            file = ELFFile(stream)
            native = file.elfclass == 64 and file["e_machine"] == _MACHINES.get(os.uname().machine)
            if not native or file["e_type"] not in ("ET_EXEC", "ET_DYN"):
                raise Error(f"{path} is not a 64-bit program or library for this machine")
            yield Elf(path, file)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ELFError, ConstructError, struct.error, ValueError, OverflowError, MemoryError) as error:
        raise Error(f"{path} is a damaged ELF file: {error}") from None
