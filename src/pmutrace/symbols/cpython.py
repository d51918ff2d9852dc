"""Find where CPython keeps its threads, frames and code objects, from outside its process."""

from __future__ import annotations

import bisect
import functools
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pmutrace.errors import Error
from pmutrace.symbols import mappings

COOKIE = b"xdebugpy"  # From 3.13 on, _PyRuntime begins with this, the version, and a table of offsets.
FIRST_ENTRY_OWNER = 3  # From 3.12 on, a frame with this `owner` or more only marks an entry from C.
CODE_TAGS = 3  # The low bits of a frame's pointer to its code, which are not part of the address.
COMPACT, ASCII, KIND = 1 << 3, 1 << 4, 7  # a string's state, after a shift right by `str_state_shift`
GIL_SIZE = 216


class Offsets(NamedTuple):
    """Byte offsets in one build's structures. The members that have a default exist only in some versions."""

    first_interpreter: int  # in _PyRuntime
    next_interpreter: int
    first_thread: int
    thread_previous: int
    thread_next: int
    thread_interpreter: int
    thread_id: int  # pthread_self()
    thread_native_id: int  # gettid()
    thread_frame: int  # Before 3.13 it points to a _PyCFrame.
    frame_previous: int
    frame_code: int
    frame_instruction: int
    frame_owner: int  # 1 byte
    code_file: int
    code_name: int  # the qualified one
    code_lines: int
    code_first_line: int  # 4 bytes
    code_bytecode: int
    object_type: int
    bytes_size: int
    bytes_data: int
    str_length: int
    str_state: int
    ascii_data: int
    compact_data: int = 0
    str_state_shift: int = 2
    interpreter_gil: int = 0  # a pointer; from 3.12 on
    runtime_gil: int = 0  # the structure itself; in 3.11
    cframe_frame: int = 0  # before 3.13
    cframe_previous: int = 0  # before 3.13
    frame_is_entry: int = 0  # 1 byte; in 3.11
    frame_bytecode_index: int = 0  # 4 bytes. Without the GIL, from 3.14 on, threads have their own bytecode.
    code_bytecodes: int = 0  # points to a count, and then a pointer for each such index


_BEFORE_3_13 = Offsets(
    first_interpreter=40, next_interpreter=0, first_thread=16,
    thread_previous=0, thread_next=8, thread_interpreter=16,
    thread_id=152, thread_native_id=160, thread_frame=56,
    frame_previous=48, frame_code=32, frame_instruction=56, frame_owner=69,
    code_file=112, code_name=128, code_lines=136, code_first_line=72, code_bytecode=184,
    object_type=8, bytes_size=16, bytes_data=32, str_length=16, str_state=32, ascii_data=48,
)  # fmt: skip
# The offsets of the versions that do not publish them, by minor version.
FIXED = {
    11: _BEFORE_3_13._replace(
        compact_data=72, runtime_gil=360, cframe_frame=8, cframe_previous=16, frame_is_entry=68,
    ),
    12: _BEFORE_3_13._replace(
        first_thread=72, thread_id=136, thread_native_id=144,
        frame_previous=8, frame_code=0, frame_owner=70, code_first_line=68, code_bytecode=192,
        ascii_data=40, compact_data=56, interpreter_gil=384, cframe_previous=8,
    ),
}  # fmt: skip
# Which 8-byte word of _PyRuntime holds each offset in 3.13, 3.14 and 3.15. 0 means that a version has none.
_WORDS = {
    "first_interpreter": (5, 5, 5),
    "next_interpreter": (8, 8, 8),
    "first_thread": (9, 9, 9),
    "interpreter_gil": (14, 15, 15),
    "thread_previous": (20, 23, 23),
    "thread_next": (21, 24, 24),
    "thread_interpreter": (22, 25, 25),
    "thread_frame": (23, 26, 26),
    "thread_id": (24, 27, 30),
    "thread_native_id": (25, 28, 31),
    "frame_previous": (29, 32, 40),
    "frame_code": (30, 33, 41),
    "frame_instruction": (31, 34, 42),
    "frame_owner": (33, 36, 44),
    "frame_bytecode_index": (0, 38, 46),
    "code_file": (35, 40, 48),
    "code_name": (37, 42, 50),
    "code_lines": (38, 43, 51),
    "code_first_line": (39, 44, 52),
    "code_bytecode": (43, 48, 56),
    "code_bytecodes": (0, 49, 57),
    "object_type": (45, 51, 59),
    "bytes_size": (65, 75, 87),
    "bytes_data": (66, 76, 88),
    "str_state": (68, 78, 90),
    "str_length": (69, 79, 91),
    "ascii_data": (70, 80, 92),
}
# The same table, by minor version.
PUBLISHED = {
    minor: {name: words[column] for name, words in _WORDS.items() if words[column]}
    for column, minor in enumerate((13, 14, 15))
}
PUBLISHED_SIZE = 8 * (1 + max(map(max, _WORDS.values())))
COMPACT_AFTER_ASCII = 16  # from 3.12 on
WIDE_STATE_SHIFT = 8  # without the GIL, from 3.14 on
VERSIONS = (*FIXED, *PUBLISHED)
_VARIABLES = (b"_PyRuntime", b"PyCode_Type", b"Py_Version")
_UNREADABLE = (OSError, LookupError, ValueError, OverflowError, ZeroDivisionError, struct.error)


class Runtime(NamedTuple):
    """The interpreter of one process."""

    address: int  # of _PyRuntime
    code_type: int  # the address of PyCode_Type
    minor: int
    offsets: Offsets


class Unsupported(Error):
    """A process runs a CPython whose structures are not known here."""


def find(pid: int) -> Runtime | None:
    """The CPython that a process has loaded. Raises OSError if its memory cannot be read."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        found: dict[bytes, int] = {}
        # The loader's tables are read from memory, so this also works for a process in a container.
        for base in _loaded_files(pid):
            try:
                exports = _Exports(memory, base)
                # The first file wins, as a program that links libpython may have its own copy of a variable.
                found = {name: at for name in _VARIABLES if (at := exports.address(name))} | found
            except _UNREADABLE:
                continue
            if len(found) == len(_VARIABLES):
                return _runtime(memory, *(found[name] for name in _VARIABLES))
    if b"_PyRuntime" in found:
        raise _unsupported("a Python before 3.11")
    return None


def exported(pid: int, names: tuple[bytes, ...]) -> list[int]:
    """The addresses of these symbols in the first loaded file that has them all, if any does."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for base in _loaded_files(pid):
            try:
                if all(found := list(map(_Exports(memory, base).address, names))):
                    return found
            except _UNREADABLE:
                continue
    return []


def _unsupported(which: str) -> Unsupported:
    return Unsupported(f"the frames of {which} cannot be read, only of 3.{VERSIONS[0]} to 3.{VERSIONS[-1]}")


def _runtime(memory: BinaryIO, address: int, code_type: int, version: int) -> Runtime:
    minor = _read(memory, version, "<I")[0] >> 16 & 0xFF
    if minor not in VERSIONS:
        raise _unsupported(f"Python 3.{minor}")
    offsets = FIXED.get(minor)
    if offsets is None:
        words = _read(memory, address, f"<{PUBLISHED_SIZE // 8}Q")
        offsets = Offsets(**{name: words[word] for name, word in PUBLISHED[minor].items()})
        offsets = offsets._replace(compact_data=offsets.ascii_data + COMPACT_AFTER_ASCII)
        if offsets.code_bytecodes:
            offsets = offsets._replace(str_state_shift=WIDE_STATE_SHIFT)
    return Runtime(address, code_type, minor, offsets)


def _loaded_files(pid: int) -> Iterator[int]:
    """Where each file that has code begins in memory."""
    with_code = {mapping.inode for mapping in mappings.of_process(pid)}
    with open(f"/proc/{pid}/maps", "rb") as file:
        for span, _, offset, _, inode, *_ in map(bytes.split, file.read().splitlines()):
            if int(offset, 16) == 0 and int(inode) and int(inode) in with_code:
                yield int(span.partition(b"-")[0], 16)


def _read(memory: BinaryIO, address: int, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, os.pread(memory.fileno(), struct.calcsize(layout), address))


PT_LOAD, PT_DYNAMIC, PT_PHDR = 1, 2, 6
DT_STRTAB, DT_SYMTAB, DT_DEBUG, DT_GNU_HASH = 5, 6, 21, 0x6FFFFEF5
_LONGEST_CHAIN = 1000


def gnu_hash(name: bytes) -> int:
    value = 5381
    for byte in name:
        value = (value * 33 + byte) % 2**32
    return value


class _Exports:
    """The dynamic symbols of a 64-bit ELF file that is loaded at `base`."""

    def __init__(self, memory: BinaryIO, base: int) -> None:
        self._memory = memory
        magic, is_64, table, count = _read(memory, base, "<IB27xQ16xH")
        if (magic, is_64) != (0x464C457F, 2):
            raise ValueError
        headers = [_read(memory, base + table + 56 * index, "<I12xQ8xQ") for index in range(count)]
        self._bias = base - min(address for kind, address, _ in headers if kind == PT_LOAD)
        [(address, size)] = [(address, size) for kind, address, size in headers if kind == PT_DYNAMIC]
        words = _read(memory, self._bias + address, f"<{min(size, 4096) // 16 * 2}Q")
        tags = dict(zip(words[::2], words[1::2], strict=True))
        # glibc adds the bias to these entries, and musl does not.
        self._hashes, self._symbols, self._names = (
            tags[tag] + (self._bias if tags[tag] < self._bias else 0)
            for tag in (DT_GNU_HASH, DT_SYMTAB, DT_STRTAB)
        )

    def address(self, name: bytes) -> int:
        """The address of a symbol, found through the GNU hash table. 0 if the file does not define it."""
        count, skipped, bloom_words = _read(self._memory, self._hashes, "<III")
        buckets = self._hashes + 16 + 8 * bloom_words
        [first] = _read(self._memory, buckets + 4 * (gnu_hash(name) % count), "<I")
        if not first:
            return 0
        for index in range(first, first + _LONGEST_CHAIN):
            name_at, section, value = _read(self._memory, self._symbols + 24 * index, "<I2xHQ")
            if (
                section
                and os.pread(self._memory.fileno(), len(name) + 1, self._names + name_at) == name + b"\0"
            ):
                return self._bias + value
            if _read(self._memory, buckets + 4 * (count + index - skipped), "<I")[0] & 1:
                break
        return 0


def text_of(data: bytes, kind: int) -> str:
    """Decode the data of a Python string, in which each character has `kind` bytes."""
    encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}.get(kind, "latin-1")
    return data.decode(encoding, "replace")


def line_of(table: bytes, first_line: int, index: int) -> int | None:
    """The line of the 2-byte instruction with this index, or None. `table` is the code's `co_linetable`."""
    if index < 0:  # The frame has not begun to run.
        return first_line
    ends, lines = _decode_lines(table, first_line)
    entry = bisect.bisect_right(ends, index)
    return lines[entry] if entry < len(lines) else None


# Only the first byte of an entry has its high bit set. It holds the form and the number of instructions.
_LINE_ENTRY = re.compile(rb"[\x80-\xff][\x00-\x7f]*")
_ONE_LINE_FORMS, _FORMS_WITH_STEP, _NO_LINE_FORM = (10, 11, 12), (13, 14), 15


@functools.lru_cache(maxsize=64)
def _decode_lines(table: bytes, first_line: int) -> tuple[list[int], list[int | None]]:
    """For each entry of a line table, the index after its last instruction, and its line."""
    ends: list[int] = []
    lines: list[int | None] = []
    line, end = first_line, 0
    for entry in _LINE_ENTRY.findall(table):
        form = entry[0] >> 3 & 15
        end += (entry[0] & 7) + 1
        if form in _FORMS_WITH_STEP:
            line += _signed_varint(entry[1:7])
        elif form in _ONE_LINE_FORMS:
            line += form - _ONE_LINE_FORMS[0]
        ends.append(end)
        lines.append(None if form == _NO_LINE_FORM else line)
    return ends, lines


def _signed_varint(data: bytes) -> int:
    """Each byte has six bits of the value, and a bit that says that more follow. Bit 0 is the sign."""
    value = shift = 0
    for byte in data:
        value |= (byte & 63) << shift
        shift += 6
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
