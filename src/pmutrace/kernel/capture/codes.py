"""Generate the code that gives a code object an id, and sends the recorder a definition of each new id.

Python reuses the address of a freed code object at once, so an id is a hash of more than the address. Each
CPU sends its own definitions. A definition therefore comes before the captures that need it in the same ring.
"""

from __future__ import annotations

import mmap

from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, R4, R5, Label
from pmutrace.kernel.capture import records, stage
from pmutrace.kernel.capture.stage import (
    BUFFER,
    CODE_AT,
    CODE_COPY,
    CODE_ID,
    DEFINITION,
    ROW,
    STRUCTURE,
    USED,
    Stage,
)
from pmutrace.symbols import cpython

# The table of the ids that were sent has an epoch and then buckets. A new id replaces a bucket's oldest.
_BUCKETS, _WAYS = 32768, 4
EPOCH, _FIRST_BUCKET = 0, 64
TABLE_SIZE = _FIRST_BUCKET + 8 * _WAYS * _BUCKETS
_COUNTS_SIZE = 28  # co_firstlineno and the counts after it, of which the last is co_version from 3.12 on
# 3.11 has no co_version, so the start of each of these objects is hashed instead. Each has the offset of its
# data and the number of bytes to hash.
_UNVERSIONED = cpython.FIXED[11]
_HASHED = {
    "code_name": (_UNVERSIONED.ascii_data, 64),
    "code_file": (_UNVERSIONED.ascii_data, 96),
    "code_lines": (_UNVERSIONED.bytes_data, 96),
}
_CACHED_HASH = 24


def prepare(p: Stage) -> None:
    """Set up for `identify` and `define_if_new`. This comes before a thread's first frame."""
    p.set(CODE_AT, 0)
    p.call("get_smp_processor_id")
    p.apply(R0, "<<", 32)
    p.map_value(R1, p.tables.defined)
    p.load(R1, R1, EPOCH, 4)
    p.move(R5, stage.MULTIPLIER)
    stage.mix(p)
    p.set(stage.CPU_SALT, R0)


def identify(p: Stage) -> None:
    """Put in CODE_ID the id of the code object that was copied."""
    p.get(R0, stage.SALT)
    p.move(R5, stage.MULTIPLIER)
    p.get(R1, CODE_AT)
    stage.mix(p)
    for name in (*_HASHED, "bytes_size"):
        p.member(R1, CODE_COPY, name)
        stage.mix(p)
    for at in range(0, _COUNTS_SIZE, 8):
        p.member(R1, CODE_COPY, "code_first_line", min(8, _COUNTS_SIZE - at), past=at)
        stage.mix(p)
    p.set(CODE_ID, R0)
    p.get(R0, stage.MINOR)
    p.jump_if(R0, "!=", 11, done := Label())
    for name, (data, size) in _HASHED.items():
        _hash_contents(p, name, data, size)
    p.place(done)


def _hash_contents(p: Stage, name: str, data: int, size: int) -> None:
    """Add the start of a string or bytes object to CODE_ID.

    The last word is hashed whole. Its bytes past the object's end do not change while the object lives.
    """
    p.member(R3, CODE_COPY, name)
    p.address(R1, ROW, BUFFER)
    p.move(R2, data + size)
    p.call("probe_read_user")
    p.jump_if(R0, "==", 0, copied := Label())
    # The next page is not in memory, so the object ends before it. A failed read has left zeros.
    p.member(R3, CODE_COPY, name)
    p.move(R2, 0)
    p.apply(R2, "-", R3)
    p.apply(R2, "&", min(mmap.PAGESIZE, 256) - 1)
    p.address(R1, ROW, BUFFER)
    p.call("probe_read_user")
    p.place(copied)
    p.get(R0, CODE_ID)
    p.move(R5, stage.MULTIPLIER)
    for at in (_UNVERSIONED.bytes_size, _CACHED_HASH):
        p.get(R1, BUFFER + at)
        stage.mix(p)
    p.get(R4, BUFFER + _UNVERSIONED.bytes_size)
    for at in range(0, size, 8):
        p.move(R1, at)
        p.apply(R1, "-", R4)
        p.apply(R1, "s>>", 63)
        p.get(R2, BUFFER + data + at)
        p.apply(R1, "&", R2)
        stage.mix(p)
    p.set(CODE_ID, R0)


def define_if_new(p: Stage, unsent: Label) -> None:
    """Send the definition of CODE_ID, unless this CPU has sent it before.

    If it cannot be read or sent, the next capture tries again. If sending fails, a sample goes to `unsent`.
    """
    done = Label()
    _locate_bucket(p)
    for way in range(_WAYS):
        p.load(R1, R2, 8 * way)
        p.jump_if(R0, "==", R1, done)
    p.get(R0, CODE_ID)
    p.set(DEFINITION + records.ID, R0)
    p.member(R0, CODE_COPY, "code_first_line", 4)
    p.set(DEFINITION + records.FIRST_LINE, R0, 4)
    p.set(USED, 0)
    _copy_text(p, "code_name", records.NAME_SIZE, records.NAME_KIND, done)
    _copy_text(p, "code_file", records.FILE_SIZE, records.FILE_KIND, done)
    _copy_lines(p)
    p.get(R3, USED)
    p.apply(R3, "+", records.DEFINED.size + 7)
    p.apply(R3, "&", 0xFFF8)
    p.send(DEFINITION, records.DEFINITION, unsent if p.family.is_sample else done)
    p.get(R0, stage.WORD)
    p.jump_if(R0, "!=", 0, done)
    _locate_bucket(p)
    for way in reversed(range(1, _WAYS)):
        p.load(R1, R2, 8 * (way - 1))
        p.store(R2, 8 * way, R1)
    p.store(R2, 0, R0)
    p.place(done)


def _locate_bucket(p: Stage) -> None:
    """Put the key in R0, and point R2 to its bucket."""
    p.get(R0, CODE_ID)
    p.get(R1, stage.CPU_SALT)
    p.apply(R0, "^", R1)
    p.move(R1, R0)
    p.apply(R1, "&", _BUCKETS - 1)
    p.apply(R1, "*", 8 * _WAYS)
    p.map_value(R2, p.tables.defined, _FIRST_BUCKET)
    p.apply(R2, "+", R1)


def _copy_text(p: Stage, name: str, size_place: int, kind_place: int, unreadable: Label) -> None:
    p.member(R3, CODE_COPY, name)
    p.read_structure(STRUCTURE, "ascii_data", 0, unreadable)
    p.member(R0, STRUCTURE, "str_state", 4)
    p.offset(R1, "str_state_shift")
    p.apply(R1, "&", 31)
    p.apply(R0, ">>", R1)
    p.move(R2, R0)
    p.apply(R2, "&", cpython.KIND)
    p.set(DEFINITION + kind_place, R2, 1)
    p.member(R1, STRUCTURE, "str_length")
    p.apply(R2, "*", R1)
    p.member(R3, CODE_COPY, name)
    p.offset(R1, "ascii_data")
    is_compact, located = Label(), Label()
    p.jump_if(R0, "&", cpython.COMPACT, is_compact)
    # An instance of a subclass of str points to its characters.
    p.set(stage.SYMBOL, R2)
    p.offset(R1, "compact_data")
    p.apply(R3, "+", R1)
    p.read_word(unreadable)
    p.get(R2, stage.SYMBOL)
    p.move(R3, R0)
    p.move(R1, 0)
    p.jump(located)
    p.place(is_compact)
    p.jump_if(R0, "&", cpython.ASCII, located)
    p.offset(R1, "compact_data")
    p.place(located)
    p.apply(R3, "+", R1)
    _copy_data(p, size_place, records.MAX_TEXT)
    p.jump_if(R0, "!=", 0, unreadable)


def _copy_lines(p: Stage) -> None:
    """Copy the line table, and leave 0 in WORD on success. Without the table a frame still has its name."""
    unreadable, done = Label(), Label()
    p.member(R3, CODE_COPY, "code_lines")
    p.offset(R1, "bytes_size")
    p.apply(R3, "+", R1)
    p.read_word(unreadable)
    p.move(R2, R0)
    p.member(R3, CODE_COPY, "code_lines")
    p.offset(R1, "bytes_data")
    p.apply(R3, "+", R1)
    _copy_data(p, records.LINES_SIZE, records.MAX_LINES)
    p.jump_if(R0, "==", 0, done)
    p.place(unreadable)
    p.set(DEFINITION + records.LINES_SIZE, 0, 2)
    p.place(done)
    p.set(stage.WORD, R0)


def _copy_data(p: Stage, size_place: int, most: int) -> None:
    """Append R2 bytes from the address in R3 to the definition. R0 is then 0, or an error."""
    p.jump_if(R2, "<=", most, fits := Label())
    p.move(R2, most)
    p.place(fits)
    p.set(DEFINITION + size_place, R2, 2)
    p.get(R2, DEFINITION + size_place, 2)  # Loading it again leaves the verifier only one state to follow.
    p.get(R1, USED)
    p.address(R0, R1, R2)
    p.set(USED, R0)
    p.apply(R1, "&", 4 * records.MAX_TEXT - 1)
    p.apply(R1, "+", ROW)
    p.apply(R1, "+", DEFINITION + records.DEFINED.size)
    p.call("probe_read_user")
