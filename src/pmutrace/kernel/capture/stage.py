"""The base of the programs, called *stages*, that together capture one stack.

Each stage does a limited amount of work and continues in the next by a tail call. That keeps each one small
enough for old verifiers, and lets all events share them. The stages keep their state in a *row* of an array.
Each CPU has several rows, because one capture can interrupt another.
"""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.kernel import emit, frame
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R5, R8, R9, Label, Program, Register
from pmutrace.kernel.capture import records
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.symbols.cpython import Offsets
from pmutrace.tuples import NamedTuple

BEGIN, FIND_FILES, FIND_PYTHON, FIND_THREAD, WALK_FRAMES, SEND = range(6)
STAGES = 6
ROWS_PER_CPU = 3
ROW, COUNTER = R8, R9
MAX_TAIL_CALLS = 30  # The kernel allows 32 tail calls, of which an event takes one and SEND another.
_FAMILY_SHIFT = 24
_TICKET, _FIRST_ROW, _KEY = frame.SAVED, frame.SAVED + 8, frame.SAVED + 16
INNER_COUNTER = frame.SAVED + 24
MULTIPLIER = 0x9E3779B97F4A7C15

# An entry of the table of interpreters. A row begins with a copy of one. OFFSETS has 2 bytes for each member
# of Offsets.
CHECK, RUNTIME, CODE_TYPE, CODE_PAGES, MINOR, OFFSETS = range(0, 48, 8)
KNOWN_SIZE = 128

# The offsets of the rest of a row. Each has 8 bytes unless its comment says otherwise.
(
    LOCK, OWNER, TAIL_CALLS, IMAGE, WORD, THREAD_POINTER, STACK_TOP, SALT, CPU_SALT,
    HEADERS, HEADER_COUNT, BIAS, DYNAMIC, LOADED_FILE, LOADER_STATE, HASHES, SYMBOLS, BUCKETS, SYMBOL,
    INTERPRETER, THREAD, C_FRAME, FRAME_AT, CODE_AT, CODE_ID, IS_OPEN, ENTRY, OWN_TID, USED,
) = range(KNOWN_SIZE, KNOWN_SIZE + 8 * 29, 8)  # fmt: skip
COPY_SIZE = 256  # the size of each of the next three, which hold copies of the process's structures
STRUCTURE, FRAME_COPY, CODE_COPY = (USED + 8 + index * (COPY_SIZE + 8) for index in range(3))
BUFFER = CODE_COPY + COPY_SIZE + 8  # 512 bytes
CAPTURE = BUFFER + 512 + 8  # The 4 bytes before a record must be free, for a sample's padding.
FRAMES = CAPTURE + records.CAPTURE_SIZE
DEFINITION = FRAMES + records.FRAME_SIZE * records.MAX_FRAMES + 8  # The stack copy overwrites it later.
ROW_SIZE = DEFINITION + 4 * records.MAX_TEXT + 2**16 + 64  # The verifier assumes the largest offsets.


class Tables(NamedTuple):
    """The arrays that all of a recorder's captures share."""

    rows: int
    interpreters: int
    threads: int
    defined: int


class Family(NamedTuple):
    """The stages for one type of program."""

    number: int  # It counts from 1. In one thread, no capture interrupts another of the same family.
    programs: int  # the array for tail calls
    result: int  # the value that the program returns to the kernel
    # Sends R3 bytes from the address in R2, or jumps to the label. If the flag is set, the record may be left
    # out to save room.
    send: Callable[[Program, Label, bool], None]
    # The kernel adds the kernel frames to a sample, and drops it if the program returns 0.
    is_sample: bool = False


def ticket(p: Program, family: int) -> None:
    """Put in R0 the number that joins an event to its capture."""
    p.call("get_current_pid_tgid")
    p.extend(R0, 4, signed=False)
    p.apply(R0, "|", family << _FAMILY_SHIFT)


def tail_call(p: Program, programs: int, stage: int) -> None:
    p.move(R1, ARGUMENTS)
    p.map(R2, programs)
    p.move(R3, stage)
    p.call("tail_call")


def mix(p: Program) -> None:
    """Add R1 to the hash in R0. R5 must hold MULTIPLIER."""
    p.apply(R0, "^", R1)
    p.apply(R0, "*", R5)
    p.move(R1, R0)
    p.apply(R1, ">>", 32)
    p.apply(R0, "^", R1)


def offset_place(name: str) -> int:
    return OFFSETS + 2 * Offsets._fields.index(name)


class Stage(Program):
    """A program that has its row in ROW. Unless it says otherwise, a method may clobber R0 to R5."""

    def __init__(self, tables: Tables, family: Family, is_first: bool = False) -> None:
        super().__init__()
        self.tables, self.family = tables, family
        emit.prologue(self)
        ticket(self, family.number)
        self.store(FRAME, _TICKET, R0)
        self.call("get_smp_processor_id")
        self.apply(R0, "*", ROWS_PER_CPU)
        self.store(FRAME, _FIRST_ROW, R0)
        found = Label()
        for index in range(ROWS_PER_CPU):
            self._try_row(index, is_first, found)
        self.leave(family.result)
        self.place(found)

    def _try_row(self, index: int, claims: bool, found: Label) -> None:
        other = Label()
        self.load(R0, FRAME, _FIRST_ROW)
        self.apply(R0, "+", index)
        self.store(FRAME, _KEY, R0, 4)
        self.map(R1, self.tables.rows)
        self.address(R2, FRAME, _KEY)
        self.call("map_lookup_elem")
        self.jump_if(R0, "==", 0, other)
        self.move(ROW, R0)
        self.load(R1, FRAME, _TICKET)
        if claims:
            # Only this CPU uses the row, so a plain atomic add is enough for a lock. Linux 5.10 has no other
            # atomic.
            self._add_to_lock(1)
            self.get(R0, LOCK)
            self.jump_if(R0, "!=", 1, taken := Label())
            self.set(OWNER, R1)
            self.jump(found)
            self.place(taken)
            self._add_to_lock(-1)
        else:
            self.get(R0, OWNER)
            self.jump_if(R0, "==", R1, found)
        self.place(other)

    def _add_to_lock(self, amount: int) -> None:
        self.move(R0, amount)
        self.atomic_add(ROW, LOCK, R0)

    def release(self, result: int) -> None:
        """Give the row back, and end the capture."""
        self.set(OWNER, 0)
        self._add_to_lock(-1)
        self.leave(result)

    def continue_in(self, stage: int) -> None:
        """Continue in another stage, or in the last one if the capture has used up its tail calls."""
        used_up = Label()
        self.get(R0, TAIL_CALLS)
        self.jump_if(R0, ">=", MAX_TAIL_CALLS, used_up)
        self.apply(R0, "+", 1)
        self.set(TAIL_CALLS, R0)
        tail_call(self, self.family.programs, stage)
        self.place(used_up)
        self.end_python(records.CUT)

    def end_python(self, how: int) -> None:
        """Record how the Python frames ended, and continue in the last stage."""
        self.set(CAPTURE + records.PYTHON_END, how, 1)
        if how == records.BROKEN:
            self.set(CAPTURE + records.PYTHON_COUNT, 0, 2)
        tail_call(self, self.family.programs, SEND)
        self.release(self.family.result)

    def send(self, record: int, type_: int, failed: Label, is_optional: bool = False) -> None:
        """Send the record at this place in the row, which has R3 bytes."""
        self.get(R0, OWNER)
        self.set(record + records.TICKET, R0, 4)
        self.set(record + records.ZERO, 0, 2)
        self.set(record + records.TYPE, type_, 2)
        self.address(R2, ROW, record)
        self.family.send(self, failed, is_optional)

    def get(self, target: Register, place: int, size: int = 8) -> None:
        self.load(target, ROW, place, size)

    def set(self, place: int, source: int, size: int = 8) -> None:
        self.store(ROW, place, source, size)

    def offset(self, target: Register, name: str) -> None:
        """Load one of the interpreter's Offsets."""
        self.get(target, offset_place(name), 2)

    def member_address(self, pointer: int, name: str) -> None:
        """Put in R3 the address of the member `name`. The row has its structure's address at `pointer`."""
        self.get(R3, pointer)
        self.offset(R1, name)
        self.apply(R3, "+", R1)

    def read(self, place: int, size: int, failed: Label) -> None:
        """Copy into the row from the process's address in R3."""
        self.address(R1, ROW, place)
        self.move(R2, size)
        self.call("probe_read_user")
        self.jump_if(R0, "!=", 0, failed)

    def read_word(self, failed: Label, size: int = 8) -> None:
        """Load R0 from the process's address in R3."""
        self.read(WORD, size, failed)
        self.get(R0, WORD, size)

    def read_structure(self, copy: int, last: str, more: int, failed: Label) -> None:
        """Copy from the address in R3 up to `more` bytes past the start of the member `last`."""
        self.offset(R2, last)
        self.apply(R2, "+", more)
        self.apply(R2, "&", COPY_SIZE - 1)
        self.read(copy, R2, failed)

    def member(self, target: Register, copy: int, name: str, size: int = 8, past: int = 0) -> None:
        """Load from a structure that was copied. It clobbers no other register."""
        self.offset(target, name)
        self.apply(target, "&", COPY_SIZE - 1)
        self.apply(target, "+", ROW)
        self.load(target, target, copy + past, size)

    def repeat(self, times: int, start: Label) -> None:
        """End a loop that began with `loop`."""
        self.apply(COUNTER, "+", 1)
        self.jump_if(COUNTER, "<", times, start)

    def loop(self) -> Label:
        self.move(COUNTER, 0)
        return self.place(Label())

    def inner_loop(self) -> Label:
        self.move(R0, 0)
        self.store(FRAME, INNER_COUNTER, R0)
        return self.place(Label())

    def repeat_inner(self, times: int, start: Label) -> None:
        self.load(R0, FRAME, INNER_COUNTER)
        self.apply(R0, "+", 1)
        self.store(FRAME, INNER_COUNTER, R0)
        self.jump_if(R0, "<", times, start)

    def add_to(self, place: int, amount: int) -> None:
        """Add to a word of the row. It clobbers only R1."""
        self.get(R1, place)
        self.apply(R1, "+", amount)
        self.set(place, R1)

    def code(self) -> bytes:
        return self.finish(self.family.result)
