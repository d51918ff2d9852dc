"""The kinds of field in an event. Each has its CTF declaration next to the code that writes it."""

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

# The size of a reservation in the ring must be a constant. A field of variable length gets this much room on
# the first attempt. If that is too little, a second attempt reserves its whole limit.
_FIRST_ROOM = 128
_MAX_FRAMES = 127
_USER_STACK = 1 << 8
NULL, UNREADABLE = b"(null)", b"(fault)"


class FieldWriter:
    """The place where the next field is written, which is `offset` bytes past CURSOR."""

    def __init__(self, program: Program, offset: int, overflow: Label | None, trailer: int = 0) -> None:
        self.program = program
        self.trailer = trailer  # the offset of the record's trailer, in a channel with stacks
        self.offset = offset
        # Where to jump if a field needs more room. It is None on the second attempt.
        self.overflow = overflow

    def put(self, source: int, size: int) -> None:
        self.program.store(CURSOR, self.offset, source, size)
        self.offset += size


class Writable(Protocol):
    def room(self, whole: bool) -> int:
        """The bytes to reserve on the first attempt or, with `whole`, for the longest possible value."""

    def write(self, writer: FieldWriter) -> None: ...


def _room(limit: int, whole: bool) -> int:
    return limit if whole else min(limit, _FIRST_ROOM)


def _sequence(name: str, element: model.Integer) -> tuple[model.Field, ...]:
    length = f"_{name}_length"
    return model.Field(length, model.U16), model.Field(name, model.Sequence(element, length))


class Scalar(NamedTuple):
    """An integer."""

    name: str
    type: model.Integer
    load: Emit  # Leaves the value in R0. The bytes above the type's size do not matter.

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return self.type.size

    def write(self, writer: FieldWriter) -> None:
        self.load(writer.program)
        writer.put(R0, self.type.size)


class Labelled(NamedTuple):
    """An integer whose values have names."""

    name: str
    type: model.Enum
    load: Emit

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return self.type.integer.size

    def write(self, writer: FieldWriter) -> None:
        self.load(writer.program)
        writer.put(R0, self.type.integer.size)


class Words(NamedTuple):
    """An array whose elements are loaded one by one."""

    name: str
    loads: tuple[Emit, ...]

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, model.Array(model.U64, len(self.loads))),)

    def room(self, whole: bool) -> int:
        return 8 * len(self.loads)

    def write(self, writer: FieldWriter) -> None:
        for load in self.loads:
            load(writer.program)
            writer.put(R0, 8)


class Block(NamedTuple):
    """A fixed number of bytes in kernel memory."""

    name: str
    type: model.Text | model.Array
    base: Callable[[Program], Register]
    offset: int
    is_loadable: Callable[[], bool] = lambda: True  # If it is false, a helper must copy the bytes.

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, self.type),)

    def room(self, whole: bool) -> int:
        return model.size_of(self.type) or 0

    def write(self, writer: FieldWriter) -> None:
        base, at, end = self.base(writer.program), self.offset, self.offset + self.room(True)
        if not self.is_loadable():
            writer.program.address(R3, base, at)
            writer.program.address(R1, CURSOR, writer.offset)
            writer.program.move(R2, end - at)
            writer.program.call("probe_read_kernel")
            writer.offset += end - at
            return
        while at < end:
            # Loads from a tracepoint's record must be aligned.
            size = next(size for size in (8, 4, 2, 1) if at % size == 0 and at + size <= end)
            writer.program.load(R1, base, at, size)
            writer.put(R1, size)
            at += size


class String(NamedTuple):
    """A string that ends with a NUL, in kernel or user memory."""

    name: str
    locate: Emit  # Leaves the address in R3.
    limit: int  # with the NUL
    space: str = "kernel"  # or "user"
    nullable: bool = False
    flags_fault: bool = False  # whether to set FAULTED if the string cannot be read

    def fields(self) -> tuple[model.Field, ...]:
        return (model.Field(self.name, model.String()),)

    def room(self, whole: bool) -> int:
        return _room(self.limit, whole)

    def write(self, writer: FieldWriter) -> None:
        p, room = writer.program, self.room(writer.overflow is None)
        null, short, unreadable, done = Label(), Label(), Label(), Label()
        self.locate(p)
        if self.nullable:
            p.jump_if(R3, "==", 0, null)
        p.address(R1, CURSOR, writer.offset)
        p.move(R2, room)
        p.call(f"probe_read_{self.space}_str")
        p.jump_if(R0, "s<", 1, short)
        if writer.overflow and room < self.limit:
            p.jump_if(R0, ">=", room, writer.overflow)
        p.jump_if(R0, ">", room, unreadable)
        p.jump(done)
        p.place(short)
        # Older kernels give 0, and not 1, for an empty string in user memory.
        p.jump_if(R0, "!=", 0, unreadable)
        p.store(CURSOR, writer.offset, 0, 1)
        p.move(R0, 1)
        for label, text in ((null, NULL), (unreadable, UNREADABLE)):
            p.jump(done)
            p.place(label)
            if self.flags_fault and label is unreadable:
                p.store(FRAME, FAULTED, 1, 2)
            p.move(R0, int.from_bytes(text, "little"))
            p.store(CURSOR, writer.offset, R0)
            p.move(R0, len(text) + 1)
        p.place(done)
        p.apply(CURSOR, "+", R0)

    def flag_fault(self, p: Program) -> None:
        """Set FAULTED if the string begins in a page that is not in memory."""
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

    def write(self, writer: FieldWriter) -> None:
        p, room = writer.program, _room(self.limit, writer.overflow is None)
        self.locate(p)
        p.apply(R2, "&", -self.element.size)
        if writer.overflow:
            p.jump_if(R2, ">", room, writer.overflow)
        else:
            p.jump_if(R2, "<=", room, fits := Label())
            p.move(R2, room)
            p.place(fits)
        p.move(R0, R2)
        p.apply(R0, "/", self.element.size)
        writer.put(R0, 2)
        p.address(R1, CURSOR, writer.offset)
        p.apply(CURSOR, "+", R2)
        p.call("probe_read_kernel")


class Callstack(NamedTuple):
    """Return addresses, as the kernel's own unwinder finds them."""

    name: str
    space: str  # "kernel" or "user"; "" leaves it empty

    def fields(self) -> tuple[model.Field, ...]:
        return _sequence(self.name, model.ADDRESS)

    def room(self, whole: bool) -> int:
        # The first attempt gets all the room, because it would cost too much to unwind twice.
        return 2 + 8 * _MAX_FRAMES if self.space else 2

    def write(self, writer: FieldWriter) -> None:
        p, done = writer.program, Label()
        writer.put(0, 2)
        if self.space:
            p.move(R1, ARGUMENTS)
            p.address(R2, CURSOR, writer.offset)
            p.move(R3, 8 * _MAX_FRAMES)
            p.move(R4, _USER_STACK if self.space == "user" else 0)
            p.call("get_stack")
            p.jump_if(R0, ">", 8 * _MAX_FRAMES, done)
            p.move(R1, R0)
            p.apply(R1, ">>", 3)
            p.store(CURSOR, writer.offset - 2, R1, 2)
            p.apply(CURSOR, "+", R0)
            p.place(done)


class Stack(NamedTuple):
    """A whole stack. It is written empty, and native/drain fills it in with the help of the trailer."""

    name: str
    # Leaves the capture's ticket in R0, or jumps to the label if the event gets no stack.
    request_capture: Callable[[Program, Label], None] | None = None

    def fields(self) -> tuple[model.Field, ...]:
        length = f"_{self.name}_length"
        return model.Field(length, model.U32), model.Field(self.name, model.Sequence(model.ADDRESS, length))

    def room(self, whole: bool) -> int:
        return model.U32.size

    def write(self, writer: FieldWriter) -> None:
        p, done = writer.program, Label()
        writer.put(0, model.U32.size)
        if self.request_capture:
            self.request_capture(p, done)
            p.store(RECORD, writer.trailer, R0, 4)
            p.move(R0, CURSOR)
            p.apply(R0, "-", RECORD)
            p.apply(R0, "+", writer.offset)
            p.store(RECORD, writer.trailer + 4, R0, 4)
            p.place(done)


Value = Scalar | Labelled | Words | Block | String | Items | Callstack | Stack


def fields_of(values: tuple[Value, ...]) -> tuple[model.Field, ...]:
    return tuple(field for value in values for field in value.fields())
