"""The kinds of field: each has its CTF declaration beside the code that writes it."""

from __future__ import annotations

from collections.abc import Callable

from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, Label, Program, Register
from pmutrace.kernel.frame import ARGUMENTS, CURSOR, FAULTED, RECORD, SCRATCH
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol
else:
    Protocol = object

Emit = Callable[[Program], None]

# The ring takes reservations of a fixed size. A field that varies gets this much at first, and its whole
# limit only after that proved too little.
_FIRST_ROOM = 128
_MAX_FRAMES = 127
_USER_STACK = 1 << 8
NULL, UNREADABLE = b"(null)", b"(fault)"


class Pen:
    """The place of the next field: `offset` bytes past CURSOR."""

    def __init__(self, program: Program, offset: int, overflow: Label | None, trailer: int = 0) -> None:
        self.program = program
        self.trailer = trailer  # its offset in the record, in a channel with stacks
        self.offset = offset
        self.overflow = overflow  # Where to go if a field needs more room; None when it has all it can get.

    def put(self, source: int, size: int) -> None:
        self.program.store(CURSOR, self.offset, source, size)
        self.offset += size


class Writable(Protocol):
    def room(self, whole: bool) -> int:
        """The bytes to reserve: at first, or for the `whole` of the longest value."""

    def write(self, pen: Pen) -> None: ...


def _room(limit: int, whole: bool) -> int:
    return limit if whole else min(limit, _FIRST_ROOM)


def _sequence(name: str, element: model.Integer) -> tuple[model.Field, ...]:
    length = f"_{name}_length"
    return model.Field(length, model.U16), model.Field(name, model.Sequence(element, length))


class Scalar(NamedTuple):
    name: str
    type: model.Integer
    load: Emit  # Leaves the value in R0. The bytes above the type's size do not matter.

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return self.type.size

    def write(self, pen: Pen) -> None:
        self.load(pen.program)
        pen.put(R0, self.type.size)


class Labelled(NamedTuple):
    name: str
    type: model.Enum
    load: Emit

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return self.type.integer.size

    def write(self, pen: Pen) -> None:
        self.load(pen.program)
        pen.put(R0, self.type.integer.size)


class Words(NamedTuple):
    """An array whose elements are loaded one by one."""

    name: str
    loads: tuple[Emit, ...]

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, model.Array(model.U64, len(self.loads))),)

    def room(self, whole: bool) -> int:
        return 8 * len(self.loads)

    def write(self, pen: Pen) -> None:
        for load in self.loads:
            load(pen.program)
            pen.put(R0, 8)


class Block(NamedTuple):
    """A fixed number of bytes in kernel memory."""

    name: str
    type: model.Text | model.Array
    base: Callable[[Program], Register]
    offset: int
    is_loadable: Callable[[], bool] = lambda: True  # Otherwise it takes a helper to read them.

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return model.size_of(self.type) or 0

    def write(self, pen: Pen) -> None:
        base, at, end = self.base(pen.program), self.offset, self.offset + self.room(True)
        if not self.is_loadable():
            pen.program.address(R3, base, at)
            pen.program.address(R1, CURSOR, pen.offset)
            pen.program.move(R2, end - at)
            pen.program.call("probe_read_kernel")
            pen.offset += end - at
            return
        while at < end:
            # Loads from a tracepoint's record must be aligned.
            size = next(size for size in (8, 4, 2, 1) if at % size == 0 and at + size <= end)
            pen.program.load(R1, base, at, size)
            pen.put(R1, size)
            at += size


class String(NamedTuple):
    name: str
    locate: Emit  # Leaves the address in R3.
    limit: int  # with the NUL
    space: str = "kernel"  # or "user"
    nullable: bool = False
    flags_fault: bool = False  # Set FAULTED if it cannot be read.

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, model.String()),)

    def room(self, whole: bool) -> int:
        return _room(self.limit, whole)

    def write(self, pen: Pen) -> None:
        p, room = pen.program, self.room(pen.overflow is None)
        null, short, unreadable, done = Label(), Label(), Label(), Label()
        self.locate(p)
        if self.nullable:
            p.jump_if(R3, "==", 0, null)
        p.address(R1, CURSOR, pen.offset)
        p.move(R2, room)
        p.call(f"probe_read_{self.space}_str")
        p.jump_if(R0, "s<", 1, short)
        if pen.overflow and room < self.limit:
            p.jump_if(R0, ">=", room, pen.overflow)
        p.jump_if(R0, ">", room, unreadable)
        p.jump(done)
        p.place(short)
        # Older kernels give 0, and not 1, for an empty string in user memory.
        p.jump_if(R0, "!=", 0, unreadable)
        p.store(CURSOR, pen.offset, 0, 1)
        p.move(R0, 1)
        for label, text in ((null, NULL), (unreadable, UNREADABLE)):
            p.jump(done)
            p.place(label)
            if self.flags_fault and label is unreadable:
                p.store(FRAME, FAULTED, 1, 2)
            p.move(R0, int.from_bytes(text, "little"))
            p.store(CURSOR, pen.offset, R0)
            p.move(R0, len(text) + 1)
        p.place(done)
        p.apply(CURSOR, "+", R0)

    def flag_fault(self, p: Program) -> None:
        """Set FAULTED if it begins in a page that is not in memory."""
        self.locate(p)
        p.jump_if(R3, "==", 0, fine := Label())
        p.address(R1, FRAME, SCRATCH)
        p.move(R2, 1)
        p.call(f"probe_read_{self.space}")
        p.jump_if(R0, "==", 0, fine)
        p.store(FRAME, FAULTED, 1, 2)
        p.place(fine)


class Items(NamedTuple):
    """An array in kernel memory whose length varies."""

    name: str
    element: model.Integer
    locate: Emit  # Leaves the address in R3, and the size in bytes in R2.
    limit: int

    def fields(self) -> tuple[model.Field, ...]:
        return _sequence(self.name, self.element)

    def room(self, whole: bool) -> int:
        return 2 + _room(self.limit, whole)

    def write(self, pen: Pen) -> None:
        p, room = pen.program, _room(self.limit, pen.overflow is None)
        self.locate(p)
        p.apply(R2, "&", -self.element.size)
        if pen.overflow:
            p.jump_if(R2, ">", room, pen.overflow)
        else:
            p.jump_if(R2, "<=", room, fits := Label())
            p.move(R2, room)
            p.place(fits)
        p.move(R0, R2)
        p.apply(R0, "/", self.element.size)
        pen.put(R0, 2)
        p.address(R1, CURSOR, pen.offset)
        p.apply(CURSOR, "+", R2)
        p.call("probe_read_kernel")


class Callstack(NamedTuple):
    name: str
    space: str  # "kernel" or "user"; "" leaves it empty

    def fields(self) -> tuple[model.Field, ...]:
        return _sequence(self.name, model.ADDRESS)

    def room(self, whole: bool) -> int:
        # Unwinding costs too much to risk doing it twice.
        return 2 + 8 * _MAX_FRAMES * bool(self.space)

    def write(self, pen: Pen) -> None:
        p, done = pen.program, Label()
        pen.put(0, 2)
        if self.space:
            p.move(R1, ARGUMENTS)
            p.address(R2, CURSOR, pen.offset)
            p.move(R3, 8 * _MAX_FRAMES)
            p.move(R4, _USER_STACK * (self.space == "user"))
            p.call("get_stack")
            p.jump_if(R0, ">", 8 * _MAX_FRAMES, done)
            p.move(R1, R0)
            p.apply(R1, ">>", 3)
            p.store(CURSOR, pen.offset - 2, R1, 2)
            p.apply(CURSOR, "+", R0)
            p.place(done)


class Stack(NamedTuple):
    """It is written empty. The record's trailer tells native/drain which capture goes where."""

    name: str
    arm: Callable[[Program, Label], None] | None = None  # Leaves the ticket in R0, or goes to the label.

    def fields(self) -> tuple[model.Field, ...]:
        length = f"_{self.name}_length"
        return model.Field(length, model.U32), model.Field(self.name, model.Sequence(model.ADDRESS, length))

    def room(self, whole: bool) -> int:
        return model.U32.size

    def write(self, pen: Pen) -> None:
        p, done = pen.program, Label()
        pen.put(0, model.U32.size)
        if self.arm:
            self.arm(p, done)
            p.store(RECORD, pen.trailer, R0, 4)
            p.move(R0, CURSOR)
            p.apply(R0, "-", RECORD)
            p.apply(R0, "+", pen.offset)
            p.store(RECORD, pen.trailer + 4, R0, 4)
            p.place(done)


Value = Scalar | Labelled | Words | Block | String | Items | Callstack | Stack


def fields_of(values: tuple[Value, ...]) -> tuple[model.Field, ...]:
    return tuple(field for value in values for field in value.fields())
