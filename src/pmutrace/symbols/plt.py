"""Name the stubs through which an ELF file calls other files, as `malloc@plt`."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

_RELOCATION = struct.Struct("<QIIq")  # place, type, symbol, addend
_SYMBOL_SIZE = 24
_JUMP = b"\xff\x25"  # x86-64's jmp *OFFSET(%rip)
_ADRP, _ADRP_MASK, _LDR, _LDR_MASK = 0x90000010, 0x9F00001F, 0xF9400211, 0xFFC003FF  # x16; x17, [x16]


def stubs(file: Any) -> Iterator[tuple[int, int, str]]:
    """Each stub's address, size and name, in a pyelftools ELFFile."""
    decode = {"EM_X86_64": _x86_64, "EM_AARCH64": _arm64}.get(file["e_machine"])
    if decode is None or file.elfclass != 64:
        return
    names = dict(_slots(file))
    for section in filter(None, map(file.get_section_by_name, (".plt", ".plt.sec", ".plt.got"))):
        if section["sh_type"] != "SHT_NOBITS":
            for address, size, slot in decode(section.data(), section["sh_addr"], section["sh_entsize"]):
                if slot in names:
                    yield address, size, f"{names[slot]}@plt"


def _slots(file: Any) -> Iterator[tuple[int, str]]:
    """The places in the global offset table that the loader fills with a symbol's address."""
    for table in file.iter_sections("SHT_DYNSYM"):
        symbols, names = table.data(), table.stringtable.data()
        for section in filter(None, map(file.get_section_by_name, (".rela.plt", ".rela.dyn"))):
            for place, _, symbol, _ in _RELOCATION.iter_unpack(section.data()):
                if symbol:
                    (at,) = struct.unpack_from("<I", symbols, symbol * _SYMBOL_SIZE)
                    yield place, names[at : names.index(0, at)].decode(errors="replace")


def _x86_64(code: bytes, base: int, size: int) -> Iterator[tuple[int, int, int]]:
    size = size if size in (8, 16) else 16
    for at in range(0, len(code), size):
        if (jump := code.find(_JUMP, at, at + size - 4)) >= 0:
            yield (
                base + at,
                size,
                base + jump + 6 + int.from_bytes(code[jump + 2 : jump + 6], "little", signed=True),
            )


def _arm64(code: bytes, base: int, size: int) -> Iterator[tuple[int, int, int]]:
    for at in range(0, len(code) - 7, 4):
        adrp, ldr = struct.unpack_from("<II", code, at)
        if adrp & _ADRP_MASK == _ADRP and ldr & _LDR_MASK == _LDR:
            pages = ((adrp >> 3 & 0x1FFFFC | adrp >> 29 & 3) ^ 1 << 20) - (1 << 20)
            yield base + at, 16, ((base + at >> 12) + pages << 12) + (ldr >> 10 & 0xFFF) * 8
