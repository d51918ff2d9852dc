"""Unwinding arm64 stacks, with the rules that its compiler writes."""

import struct

import pytest
from elftools.elf.elffile import ELFFile

from pmutrace._native.unwind import Unwinder

from support import run

SOURCE = """
#define APART __attribute__((noipa))
volatile int sink;
APART void leaf(void) { sink++; }
APART void middle(void) { volatile char room[200]; room[0] = 1; leaf(); sink += room[0]; }
APART void outer(void) { middle(); sink++; }
"""
BL = 0b100101


@pytest.mark.needs("aarch64-linux-gnu-gcc")
def test_a_leaf_returns_through_its_link_register_and_signatures_are_stripped(tmp_path):
    flags = ["-O2", "-nostdlib", "-static", "-Wl,-e,outer", "-mbranch-protection=pac-ret"]
    run("aarch64-linux-gnu-gcc", *flags, "-o", tmp_path / "a", "-xc", "-", input=SOURCE)
    with open(tmp_path / "a", "rb") as file:
        elf = ELFFile(file)
        frames, text = elf.get_section_by_name(".eh_frame"), elf.get_section_by_name(".text")
        section, code = frames.data(), text.data()
        starts = {
            symbol.name: symbol["st_value"] for symbol in elf.get_section_by_name(".symtab").iter_symbols()
        }

    def after_call(name):
        words = struct.iter_unpack("<I", code[starts[name] - text["sh_addr"] :])
        return starts[name] + 4 * next(n for n, (word,) in enumerate(words, 1) if word >> 26 == BL)

    # Each function stores x29 and x30 at the bottom of its frame, and middle's frame has 224 bytes.
    stack = struct.pack("<QQ208xQQ", 0x7000 + 224, after_call("outer") | 0x2A << 48, 0, 0)
    unwinder = Unwinder(183, lambda pid, address: (section, frames["sh_addr"], address))
    registers = (starts["leaf"], 0x7000, 0x7000, after_call("middle"))
    expected = struct.pack("3Q", starts["leaf"], after_call("middle"), after_call("outer"))
    assert unwinder.unwind(1, registers, 0x7000, stack) == (expected, True)
    assert unwinder.unwind(1, registers, 0x7000, stack[:100]) == (expected, False)
