"""Generate the stages that find CPython in a process, in the way that the dynamic loader finds a symbol.

They need no help from the recorder. So a process has Python frames from its start, even if it ends at once or
runs in a container.
"""

from __future__ import annotations

import struct

from pmutrace.kernel import tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, Label
from pmutrace.kernel.capture import interpreters, records, stage
from pmutrace.kernel.capture.stage import (
    BIAS,
    BUCKETS,
    BUFFER,
    CAPTURE,
    CODE_TYPE,
    COUNTER,
    DYNAMIC,
    HASHES,
    HEADER_COUNT,
    HEADERS,
    LOADED_FILE,
    LOADER_STATE,
    MINOR,
    ROW,
    RUNTIME,
    STRUCTURE,
    SYMBOL,
    SYMBOLS,
    Stage,
)
from pmutrace.symbols import cpython
from pmutrace.system import btf

_PF_FORKNOEXEC = 0x40
_AT_PHDR, _AT_PHNUM = 3, 5
_HEADER_SIZE, _HEADER_ADDRESS = 56, 16  # Elf64_Phdr
_SYMBOL_SIZE, _SYMBOL_VALUE = 24, 8  # Elf64_Sym
_FIRST_FILE, _STATE = 8, 24  # struct r_debug
_FILE_BIAS, _FILE_DYNAMIC, _NEXT_FILE = 0, 16, 24  # struct link_map
_MAX_HEADERS, _MAX_TAGS, _MAX_CHAIN, _FILES_PER_STAGE = 20, 100, 16, 4
_PUBLISHED_VERSION = 10  # the minor version's byte in _PyRuntime
# A process has rarely mapped the page with the value of Py_Version. So these two versions are told apart by a
# symbol that is new in each.
_NEW_IN = {12: b"PyUnstable_Code_New", 11: b"Py_Version"}


def find_files(p: Stage) -> None:
    """Find the loader's list of files, through the program's headers."""
    unsure, none = Label(), Label()
    for at in range(0, stage.KNOWN_SIZE, 8):
        p.set(at, 0)
    tasks.member(tasks.current, "mm.exec_vm")(p)
    p.set(stage.CODE_PAGES, R0)
    _find_headers(p, unsure)
    _find_dynamic(p, none, unsure)
    _find_tags(p, {cpython.DT_DEBUG: LOADED_FILE}, none, unsure)
    p.get(R3, LOADED_FILE)
    p.read(STRUCTURE, _STATE + 4, unsure)
    p.get(R0, STRUCTURE + _FIRST_FILE)
    p.set(LOADED_FILE, R0)
    p.get(R0, STRUCTURE + _STATE, 4)
    p.set(LOADER_STATE, R0)
    p.continue_in(stage.FIND_PYTHON)
    p.place(none)  # It is a static program, or the loader has yet to load a library.
    _remember(p)
    p.end_python(records.WHOLE)
    p.place(unsure)
    # A page was not mapped. After an exec, the loader will read it before any Python code runs. After a fork,
    # the child will never map it.
    tasks.member(tasks.current, "group_leader.flags")(p)
    p.apply(R0, "&", _PF_FORKNOEXEC)
    p.apply(R0, "^", _PF_FORKNOEXEC)
    p.set(LOADER_STATE, R0)
    _give_up(p)


def _find_headers(p: Stage, unsure: Label) -> None:
    base, vector = tasks.reach(p, tasks.current, "mm.saved_auxv", unsure)
    size = min(btf.kernel().member("mm_struct", "saved_auxv").size, 512)
    p.address(R3, base, vector.offset)
    p.address(R1, ROW, BUFFER)
    p.move(R2, size)
    p.call("probe_read_kernel")
    p.set(HEADER_COUNT, 0)
    for at in range(BUFFER, BUFFER + size, 16):
        for tag, place in ((_AT_PHDR, HEADERS), (_AT_PHNUM, HEADER_COUNT)):
            p.get(R0, at)
            p.jump_if(R0, "!=", tag, other := Label())
            p.get(R0, at + 8)
            p.set(place, R0)
            p.place(other)


def _find_dynamic(p: Stage, none: Label, unsure: Label) -> None:
    """Find the program's dynamic section. PT_PHDR gives the load bias, and comes before PT_DYNAMIC."""
    found = Label()
    p.set(BIAS, 0)
    again = p.loop()
    p.get(R0, HEADER_COUNT)
    p.jump_if(R0, "<=", COUNTER, none)
    p.get(R3, HEADERS)
    p.read(STRUCTURE, _HEADER_SIZE, unsure)
    p.get(R0, STRUCTURE, 4)
    p.get(R2, STRUCTURE + _HEADER_ADDRESS)
    p.jump_if(R0, "==", cpython.PT_DYNAMIC, found)
    p.jump_if(R0, "!=", cpython.PT_PHDR, other := Label())
    p.get(R0, HEADERS)
    p.apply(R0, "-", R2)
    p.set(BIAS, R0)
    p.place(other)
    p.add_to(HEADERS, _HEADER_SIZE)
    p.repeat(_MAX_HEADERS, again)
    p.jump(none)
    p.place(found)
    p.get(R0, BIAS)
    p.apply(R0, "+", R2)
    p.set(DYNAMIC, R0)


def _find_tags(p: Stage, places: dict[int, int], missing: Label, unsure: Label) -> None:
    """Put values from the dynamic section in the row."""
    found, more = Label(), Label()
    for place in places.values():
        p.set(place, 0)
    again = p.inner_loop()
    p.get(R3, DYNAMIC)
    p.read(STRUCTURE, 16, unsure)
    p.add_to(DYNAMIC, 16)
    p.get(R0, STRUCTURE)
    p.jump_if(R0, "==", 0, missing)
    for tag, place in places.items():
        p.jump_if(R0, "!=", tag, other := Label())
        p.get(R1, STRUCTURE + 8)
        p.set(place, R1)
        p.place(other)
    for place in places.values():
        p.get(R0, place)
        p.jump_if(R0, "==", 0, more)
    p.jump(found)
    p.place(more)
    p.repeat_inner(_MAX_TAGS, again)
    p.jump(unsure)
    p.place(found)


def find_python(p: Stage) -> None:
    """Look for the interpreter's variables in the next few files."""
    unsure, ended, found, following, unreadable = (Label() for _ in range(5))
    again = p.loop()
    p.get(R3, LOADED_FILE)
    p.jump_if(R3, "==", 0, ended)
    p.read(STRUCTURE, _NEXT_FILE + 8, unsure)
    for member, place in ((_FILE_BIAS, BIAS), (_FILE_DYNAMIC, DYNAMIC), (_NEXT_FILE, LOADED_FILE)):
        p.get(R0, STRUCTURE + member)
        p.set(place, R0)
    _open_exports(p, following, unreadable)
    # The first definition counts. A program that embeds libpython may have its own copy of a variable.
    for name, place in ((b"PyCode_Type", CODE_TYPE), (b"_PyRuntime", RUNTIME)):
        p.get(R0, place)
        p.jump_if(R0, "!=", 0, other := Label())
        _find_symbol(p, name, other, unreadable)
        _address_of_symbol(p, unreadable)
        p.set(place, R0)
        p.place(other)
    for place in (CODE_TYPE, RUNTIME):
        p.get(R0, place)
        p.jump_if(R0, "==", 0, following)
    p.jump(found)
    p.place(unreadable)
    p.set(CAPTURE + records.FLAGS, records.UNSURE, 1)
    p.place(following)
    p.repeat(_FILES_PER_STAGE, again)
    p.get(R0, stage.TAIL_CALLS)
    p.jump_if(R0, ">=", stage.MAX_TAIL_CALLS, unsure)
    p.continue_in(stage.FIND_PYTHON)

    p.place(found)
    _learn_offsets(p, unsure)
    p.set(CAPTURE + records.FLAGS, 0, 1)
    _remember(p)
    p.continue_in(stage.FIND_THREAD)

    p.place(ended)
    p.get(R0, CAPTURE + records.FLAGS, 1)
    p.jump_if(R0, "!=", 0, unsure)
    p.get(R0, LOADER_STATE)
    p.jump_if(R0, "!=", 0, loading := Label())
    p.set(RUNTIME, 0)
    _remember(p)
    p.place(loading)
    p.end_python(records.WHOLE)
    p.place(unsure)
    _give_up(p)


def _open_exports(p: Stage, none: Label, unreadable: Label) -> None:
    """Leave the head of a file's hash table in STRUCTURE."""
    _find_tags(p, {cpython.DT_GNU_HASH: HASHES, cpython.DT_SYMTAB: SYMBOLS}, none, unreadable)
    for place in (SYMBOLS, HASHES):  # glibc adds the bias to these entries, and musl does not.
        p.get(R3, place)
        p.get(R1, BIAS)
        p.jump_if(R3, ">=", R1, moved := Label())
        p.apply(R3, "+", R1)
        p.set(place, R3)
        p.place(moved)
    p.read(STRUCTURE, 12, unreadable)
    p.get(R0, STRUCTURE + 8, 4)  # the words of its Bloom filter
    p.apply(R0, "*", 8)
    p.get(R1, HASHES)
    p.apply(R0, "+", R1)
    p.apply(R0, "+", 16)
    p.set(BUCKETS, R0)


def _find_symbol(p: Stage, name: bytes, missing: Label, unreadable: Label) -> None:
    """Put in SYMBOL the index of the symbol with this name's hash."""
    wanted, found = cpython.gnu_hash(name), Label()
    p.move(R3, wanted)
    p.get(R1, STRUCTURE, 4)  # the number of buckets
    p.jump_if(R1, "==", 0, missing)
    p.apply(R3, "%", R1)
    _read_bucket(p, unreadable)
    p.jump_if(R0, "==", 0, missing)
    p.set(SYMBOL, R0)
    again = p.inner_loop()
    p.get(R3, SYMBOL)
    p.get(R1, STRUCTURE, 4)
    p.apply(R3, "+", R1)
    p.get(R1, STRUCTURE + 4, 4)  # the symbols that are in no chain
    p.apply(R3, "-", R1)
    _read_bucket(p, unreadable)
    p.move(R1, R0)
    p.apply(R1, ">>", 1)
    p.jump_if(R1, "==", wanted >> 1, found)
    p.jump_if(R0, "&", 1, missing)
    p.add_to(SYMBOL, 1)
    p.repeat_inner(_MAX_CHAIN, again)
    p.jump(unreadable)
    p.place(found)


def _read_bucket(p: Stage, unreadable: Label) -> None:
    """Load the word with the index R3 from the hash table's buckets. The chains come after the buckets."""
    p.apply(R3, "*", 4)
    p.get(R1, BUCKETS)
    p.apply(R3, "+", R1)
    p.read_word(unreadable, 4)


def _address_of_symbol(p: Stage, unreadable: Label) -> None:
    p.get(R3, SYMBOL)
    p.apply(R3, "*", _SYMBOL_SIZE)
    p.get(R1, SYMBOLS)
    p.apply(R3, "+", R1)
    p.apply(R3, "+", _SYMBOL_VALUE)
    p.read_word(unreadable)
    p.get(R1, BIAS)
    p.apply(R0, "+", R1)


def _learn_offsets(p: Stage, unsure: Label) -> None:
    published, known = Label(), Label()
    p.get(R3, RUNTIME)
    p.read(stage.DEFINITION, cpython.PUBLISHED_SIZE, untouched := Label())
    p.get(R0, stage.DEFINITION)
    p.move(R1, int.from_bytes(cpython.COOKIE, "little"))
    p.jump_if(R0, "==", R1, published)
    for minor, name in _NEW_IN.items():
        _find_symbol(p, name, other := Label(), unsure)
        p.set(MINOR, minor)
        data = struct.pack(f"<{len(cpython.Offsets._fields)}H6x", *cpython.FIXED[minor])
        for at in range(0, len(data) - 7, 8):
            p.move(R0, int.from_bytes(data[at : at + 8], "little"))
            p.set(stage.OFFSETS + at, R0)
        p.jump(known)
        p.place(other)
    p.jump(unsure)
    p.place(untouched)  # The interpreter writes to this page as it starts.
    p.set(LOADER_STATE, 1)
    p.jump(unsure)

    p.place(published)
    p.get(R0, stage.DEFINITION + _PUBLISHED_VERSION, 1)
    p.set(MINOR, R0)
    copied = Label()
    for minor, words in cpython.PUBLISHED.items():
        p.jump_if(R0, "!=", minor, other := Label())
        for member, word in words.items():
            p.get(R1, stage.DEFINITION + 8 * word)
            p.set(stage.offset_place(member), R1, 2)
        p.jump(copied)
        p.place(other)
    p.jump(unsure)
    p.place(copied)
    p.offset(R0, "ascii_data")
    p.apply(R0, "+", cpython.COMPACT_AFTER_ASCII)
    p.set(stage.offset_place("compact_data"), R0, 2)
    p.set(stage.offset_place("str_state_shift"), cpython.Offsets._field_defaults["str_state_shift"], 2)
    p.offset(R0, "code_bytecodes")
    p.jump_if(R0, "==", 0, known)
    p.set(stage.offset_place("str_state_shift"), cpython.WIDE_STATE_SHIFT, 2)
    p.place(known)


def _remember(p: Stage) -> None:
    p.get(R0, stage.IMAGE)
    interpreters.locate(p, p.tables.interpreters)
    interpreters.checksum(p, ROW, copy=R2)
    p.store(R2, stage.CHECK, R0)


def _give_up(p: Stage) -> None:
    """Ask the recorder to find the interpreter. It can also read the pages that are not mapped."""
    p.set(CAPTURE + records.FLAGS, records.UNSURE, 1)
    p.get(R0, LOADER_STATE)
    p.jump_if(R0, "==", 0, loaded := Label())
    p.set(CAPTURE + records.FLAGS, records.UNSURE | records.IS_LOADING, 1)
    p.place(loaded)
    p.end_python(records.WHOLE)
