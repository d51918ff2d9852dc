"""One of the programs that make a capture between them.

Each does a bounded piece of work and passes on by a tail call, so old kernels accept them and all events
share them. They keep their state in a *row* of an array. A CPU has several rows, as one capture can interrupt
another.
"""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.kernel import features, frame
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R5, R8, R9, Label, Program, Register
from pmutrace.kernel.capture import records
from pmutrace.kernel.frame import ARGUMENTS, CURRENT
from pmutrace.symbols.cpython import Offsets
from pmutrace.tuples import NamedTuple

BEGIN, FIND_FILES, FIND_PYTHON, FIND_THREAD, WALK_FRAMES, SEND = range(6)
STAGES = 6
ROWS_PER_CPU = 3
ROW, COUNTER = R8, R9
MOST_HOPS = 30  # The kernel allows 32 tail calls, of which an event takes one and SEND another.
_FAMILY_SHIFT = 24
_TICKET, _FIRST_ROW, _KEY = frame.SAVED, frame.SAVED + 8, frame.SAVED + 16
INNER_COUNTER = frame.SAVED + 24
MULTIPLIER = 0x9E3779B97F4A7C15

# What is known of a program, in the table of interpreters and in a row. Each of Offsets then has 2 bytes.
CHECK, RUNTIME, CODE_TYPE, CODE_PAGES, MINOR, OFFSETS = range(0, 48, 8)
KNOWN_SIZE = 128

# Offsets in a row, which begins with the above. 8 bytes each unless marked.
(
    LOCK, OWNER, HOPS, IMAGE, WORD, THREAD_POINTER, STACK_TOP, SALT, CPU_SALT,
    HEADERS, HEADER_COUNT, BIAS, DYNAMIC, LOADED_FILE, LOADER_STATE, HASHES, SYMBOLS, BUCKETS, SYMBOL,
    INTERPRETER, THREAD, C_FRAME, FRAME_AT, CODE_AT, CODE_ID, IS_OPEN, ENTRY, OWN_TID, USED,
) = range(KNOWN_SIZE, KNOWN_SIZE + 8 * 29, 8)  # fmt: skip
COPY_SIZE = 256  # of each of these three, which hold a structure of the process
STRUCTURE, FRAME_COPY, CODE_COPY = (USED + 8 + index * (COPY_SIZE + 8) for index in range(3))
BUFFER = CODE_COPY + COPY_SIZE + 8  # 512 bytes
CAPTURE = BUFFER + 512 + 8  # A record has 4 free bytes before it.
FRAMES = CAPTURE + records.CAPTURE_SIZE
DEFINITION = FRAMES + records.FRAME_SIZE * records.MAX_FRAMES + 8  # The copy overwrites it.
ROW_SIZE = DEFINITION + 4 * records.MAX_TEXT + 2**16 + 64  # The verifier counts on the worst case.


class Tables(NamedTuple):
    """The arrays that all of a recorder's captures share."""

    rows: int
    interpreters: int
    threads: int
    defined: int


class Family(NamedTuple):
    """The stages for one type of program."""

    number: int  # from 1. No capture interrupts another of its own thread and family.
    programs: int  # the array for tail calls
    result: int  # what the kernel is to get
    # Sends R3 bytes from the address in R2, or goes to the label. The flag says that they may be left out.
    send: Callable[[Program, Label, bool], None]
    is_sample: bool = False  # The kernel adds its own frames, and drops the sample if it gets 0.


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
        self.move(ARGUMENTS, R1)
        self.call("get_current_task_btf" if features.has_typed_task() else "get_current_task")
        self.move(CURRENT, R0)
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
            # Only this CPU uses the row, so an addition that returns nothing is enough for a lock.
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

    def hop(self, stage: int) -> None:
        """Go on in another stage, or in the last if the capture has taken too many."""
        spent = Label()
        self.get(R0, HOPS)
        self.jump_if(R0, ">=", MOST_HOPS, spent)
        self.apply(R0, "+", 1)
        self.set(HOPS, R0)
        tail_call(self, self.family.programs, stage)
        self.place(spent)
        self.end_python(records.CUT)

    def end_python(self, how: int) -> None:
        """Go on in the last stage."""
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

    def aim(self, pointer: int, name: str) -> None:
        """Put in R3 the address of a member, of the structure that a place in the row points to."""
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
        """End a loop that began with 0 in COUNTER."""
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
        """It clobbers only R1."""
        self.get(R1, place)
        self.apply(R1, "+", amount)
        self.set(place, R1)

    def code(self) -> bytes:
        return self.finish(self.family.result)
