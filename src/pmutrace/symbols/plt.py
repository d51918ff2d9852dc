"""Name the stubs through which an ELF file calls other files, as `malloc@plt`."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from pmutrace.symbols.elf_headers import EM_AARCH64, EM_X86_64, Sections, name_at

_RELOCATION = struct.Struct("<QIIq")  # the address to fill in, the type, the symbol, the addend
_STUB_SECTIONS = (".plt", ".plt.sec", ".plt.got")
_SYMBOL_SIZE = 24
_JUMP = b"\xff\x25"  # x86-64's jmp *OFFSET(%rip)
_ADRP, _ADRP_MASK = 0x90000010, 0x9F00001F  # arm64's adrp x16, PAGE
_LDR, _LDR_MASK = 0xF9400211, 0xFFC003FF  # arm64's ldr x17, [x16, OFFSET]


class Plt:
    """The stubs of a 64-bit file. Their bytes are read at once, and decoded only if a name is needed."""

    def __init__(self, table: Sections, machine: int) -> None:
        self._decode = {EM_X86_64: _x86_64, EM_AARCH64: _arm64}.get(machine)
        symbols = table.named(".dynsym") if self._decode else None
        self._code = [(each, table.data(each)) for each in table if symbols and each.name in _STUB_SECTIONS]
        self._symbols, self._names = table.data(symbols), table.data(symbols and table.at(symbols.link))
        self._relocations = [table.data(table.named(name)) for name in (".rela.plt", ".rela.dyn") if symbols]

    def __contains__(self, address: int) -> bool:
        return any(0 <= address - section.address < section.size for section, _ in self._code)

    def stubs(self) -> Iterator[tuple[int, int, str]]:
        """Each stub's address, size and name."""
        if not self._decode:
            return
        # A stub jumps through a slot in the global offset table. A relocation names the symbol of each slot.
        slots = {
            place: symbol * _SYMBOL_SIZE
            for data in self._relocations
            for place, _, symbol, _ in _RELOCATION.iter_unpack(
                data[: len(data) - len(data) % _RELOCATION.size]
            )
            if symbol
        }
        for section, code in self._code:
            for address, size, slot in self._decode(code, section.address, section.entry_size):
                if slot in slots:
                    at = int.from_bytes(self._symbols[slots[slot] : slots[slot] + 4], "little")
                    yield address, size, f"{name_at(self._names, at)}@plt"


def _x86_64(code: bytes, base: int, size: int) -> Iterator[tuple[int, int, int]]:
    """Each stub's address, its size, and the address of the slot that it jumps through."""
    size = size if size in (8, 16) else 16
    for at in range(0, len(code), size):
        if (jump := code.find(_JUMP, at, at + size - 4)) >= 0:
            distance = int.from_bytes(code[jump + 2 : jump + 6], "little", signed=True)
            yield base + at, size, base + jump + 6 + distance


def _arm64(code: bytes, base: int, size: int) -> Iterator[tuple[int, int, int]]:
    for at in range(0, len(code) - 7, 4):
        adrp, ldr = struct.unpack_from("<II", code, at)
        if adrp & _ADRP_MASK == _ADRP and ldr & _LDR_MASK == _LDR:
            # adrp holds a signed 21-bit distance in pages, in two parts.
            pages = (adrp >> 3 & 0x1FFFFC) | (adrp >> 29 & 3)
            if pages >= 1 << 20:
                pages -= 1 << 21
            page = (base + at) // 4096 + pages
            yield base + at, 16, page * 4096 + (ldr >> 10 & 0xFFF) * 8
