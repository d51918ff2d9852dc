"""The table that says whether a running program has CPython, and where.

Its key is the *image*, a hash of the addresses at which exec put the program. A forked child has the same
image as its parent. It needs that entry, because it has not mapped the pages of its symbol tables. An entry
is protected by a checksum instead of a lock.
"""

from __future__ import annotations

import mmap
import struct

from pmutrace.kernel import tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R5, Label, Program, Register
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.capture import stage
from pmutrace.kernel.capture.stage import KNOWN_SIZE, MULTIPLIER
from pmutrace.kernel.frame import READY
from pmutrace.symbols import cpython

_ENTRIES = 8192
_INDEX_SHIFT = 40
# Members of mm_struct, with their columns in /proc/PID/stat.
_IMAGE = {"start_code": 26, "end_code": 27, "start_stack": 28, "start_brk": 47}
_WORDS = struct.Struct(f"<{KNOWN_SIZE // 8}Q")
_KNOWN = struct.Struct(f"<5Q{len(cpython.Offsets._fields)}H")
_HASH = READY


def load_image(p: Program) -> None:
    """Put the running task's image in R0."""
    p.store(FRAME, _HASH, 0)
    for name in _IMAGE:
        tasks.member(tasks.current, f"mm.{name}")(p)
        p.load(R1, FRAME, _HASH)
        p.move(R5, MULTIPLIER)
        stage.mix(p)
        p.store(FRAME, _HASH, R0)


def locate(p: Program, table: int) -> None:
    """Point R2 to the place in the table for the image in R0. R0 keeps its value."""
    p.move(R1, R0)
    p.apply(R1, ">>", _INDEX_SHIFT)
    p.apply(R1, "&", _ENTRIES - 1)
    p.apply(R1, "*", KNOWN_SIZE)
    p.map_value(R2, table)
    p.apply(R2, "+", R1)


def checksum(p: Program, source: Register, copy: Register | None = None) -> None:
    """Add each word of an entry except CHECK to R0, and copy it to `copy` if given. It clobbers R1."""
    for at in range(stage.CHECK + 8, KNOWN_SIZE, 8):
        p.load(R1, source, at)
        p.apply(R0, "+", R1)
        if copy is not None:
            p.store(copy, at, R1)


def look_up(p: Program, table: int, missing: Label, copy: Register | None = None) -> None:
    """Point R2 to the entry of the image in R0."""
    locate(p, table)
    p.load(R3, R2, stage.CHECK)
    checksum(p, R2, copy)
    p.jump_if(R0, "!=", R3, missing)


class Interpreters:
    """The recorder's side of the table. It adds the programs whose memory BPF could not read."""

    def __init__(self, owner: Objects) -> None:
        self.fd, self._memory = owner.shared(_ENTRIES * KNOWN_SIZE)
        self.problems: set[str] = set()

    def examine(self, pid: int) -> bool:
        """Add a process's program to the table. Returns whether it has a CPython that we can read."""
        try:
            image, pages = _image(pid), _code_pages(pid)
            if (known := self._known(image)) and (
                known[stage.RUNTIME // 8] or known[stage.CODE_PAGES // 8] >= pages
            ):
                return bool(known[stage.RUNTIME // 8])
            try:
                runtime = cpython.find(pid)
            except cpython.Unsupported as error:
                self.problems.add(str(error))
                runtime = None
            if _image(pid) != image:  # It has called exec.
                return False
        except (OSError, IndexError):  # It has ended, or we have no permission to read it.
            return False
        entry = bytearray(KNOWN_SIZE)
        found = runtime or cpython.Runtime(0, 0, 0, cpython.Offsets._make([0] * len(cpython.Offsets._fields)))
        if max(found.offsets) >= 2**16:
            return False
        _KNOWN.pack_into(entry, 0, 0, found.address, found.code_type, pages, found.minor, *found.offsets)
        struct.pack_into("<Q", entry, stage.CHECK, (image + sum(_WORDS.unpack(entry))) % 2**64)
        self._memory[_place(image) : _place(image) + KNOWN_SIZE] = entry
        return runtime is not None

    def _known(self, image: int) -> tuple[int, ...] | None:
        words = _WORDS.unpack_from(self._memory, _place(image))
        return words if words[0] == (image + sum(words[1:])) % 2**64 else None


def _place(image: int) -> int:
    return (image >> _INDEX_SHIFT) % _ENTRIES * KNOWN_SIZE


def _image(pid: int) -> int:
    with open(f"/proc/{pid}/stat", "rb") as file:
        columns = file.read().rpartition(b")")[2].split()
    image = 0
    for column in _IMAGE.values():
        image = (image ^ int(columns[column - 3])) * MULTIPLIER % 2**64
        image ^= image >> 32
    return image


def _code_pages(pid: int) -> int:
    """mm->exec_vm, which grows when a library is loaded."""
    with open(f"/proc/{pid}/status", "rb") as file:
        sizes = [int(line.split()[1]) for line in file if line.startswith((b"VmExe:", b"VmLib:"))]
    return sum(sizes) * 1024 // mmap.PAGESIZE
