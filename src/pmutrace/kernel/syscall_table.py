"""Generate the one program that serves any number of system calls.

A table has a row for each call, with its event id and the sizes of its arguments. So many calls can share one
piece of code, called a *variant*. Calls need different variants only if they differ in the positions of their
strings, in their filters or in their contexts.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable, Sequence

from pmutrace.kernel import frame, registers, syscall_numbers, syscalls, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.frame import CURSOR
from pmutrace.kernel.selection import Choice
from pmutrace.kernel.source import Syscall
from pmutrace.kernel.values import Emit, FieldWriter, String, Value, Writable
from pmutrace.trace import model
from pmutrace.tuples import NamedTuple

Record = Callable[[Program, Choice, Emit, tuple[Writable, ...], Label], None]

# A row has the variant (from 1, or 0 if the call is not recorded), the event's id, the size of each argument,
# and the id of the event for late strings.
_ROW = struct.Struct("<HH6BH4x")
VARIANT, _ID, _SIZES, LATE_ID = 0, 2, 4, 10
# A size is stored as two bits that each stand for 4 bytes. The verifier can then see that it is at most 8.
_SIZE_CODES = {0: 0b0000, 4: 0b0100, 8: 0b1100}


class _Integer(NamedTuple):
    """An argument that takes 0, 4 or 8 bytes, as the call's row says."""

    position: int

    def room(self, whole: bool) -> int:
        return model.U64.size

    def write(self, writer: FieldWriter) -> None:
        p = writer.program
        syscalls.saved_register(p, R0, registers.native().syscall[self.position])
        p.store(CURSOR, writer.offset, R0)
        p.load(R1, FRAME, frame.SUBJECT)
        p.load(R1, R1, _SIZES + self.position, 1)
        p.move(R2, R1)
        p.apply(R2, ">>", 1)
        for half in (R1, R2):
            p.apply(half, "&", 4)
            p.apply(CURSOR, "+", half)


def _event_id(p: Program) -> None:
    p.load(R0, FRAME, frame.SUBJECT)
    p.load(R0, R0, _ID, 2)


def _hook(choice: Choice) -> Syscall:
    assert isinstance(choice.source.hook, Syscall)
    return choice.source.hook


def _has_arguments(choice: Choice) -> bool:
    return _hook(choice).tracepoint == syscalls.ENTER and _hook(choice).number < syscalls.UNKNOWN


def _variant(choice: Choice) -> Hashable:
    """A key that is equal for the calls that can share their code."""
    values, named = choice.source.values, {name for each in choice.filters for name in each.fields}
    strings = tuple(at for at, value in enumerate(values) if isinstance(value, String))
    filtered = tuple((at, value.fields()) for at, value in enumerate(values) if value.name in named)
    # Unknown calls and 32-bit calls have other fields than named calls, so each has a variant of its own.
    number = _hook(choice).number
    unnamed = number if number >= syscalls.UNKNOWN else None
    return unnamed, strings, filtered, choice.filters, choice.contexts


def _shared_values(choices: Sequence[Choice]) -> tuple[Writable, ...]:
    longest: tuple[Value, ...] = max((choice.source.values for choice in choices), key=len)
    if not _has_arguments(choices[0]):
        return longest
    return tuple(value if isinstance(value, String) else _Integer(at) for at, value in enumerate(longest))


class SyscallTable:
    def __init__(
        self, owner: Objects, tracepoint: str, choices: dict[int, Choice], late_ids: dict[int, int]
    ) -> None:
        """The keys of `choices` and `late_ids` are event ids."""
        self._tracepoint = tracepoint
        self._table = owner.shared(syscalls.ROWS * _ROW.size)
        variants: dict[Hashable, dict[int, Choice]] = {}
        for id_, choice in choices.items():
            variants.setdefault(_variant(choice), {})[id_] = choice
        self.variants = sorted(variants.values(), key=len, reverse=True)
        known = set(syscall_numbers.numbers(registers.native().name).values())
        for variant, members in enumerate(self.variants, 1):
            for id_, choice in members.items():
                sizes = [0] * 6
                for at, value in enumerate(choice.source.values if _has_arguments(choice) else ()):
                    sizes[at] = _SIZE_CODES.get(value.room(False), 0)
                rows = [_hook(choice).number]
                if rows == [syscalls.UNKNOWN]:
                    rows += set(range(syscalls.UNKNOWN)) - known
                for row in rows:
                    _ROW.pack_into(
                        self._table.memory, row * _ROW.size, variant, id_, *sizes, late_ids.get(id_, 0)
                    )

    def look_up(self, p: Program, skip: Label) -> None:
        """Make the call's row the subject, or go to `skip` if it is not wanted."""
        compat, unknown, found = Label(), Label(), Label()
        member, bit = registers.native().compat_flag
        tasks.member(tasks.current, member)(p)
        p.jump_if(R0, "&", bit, compat)
        syscalls.LOAD_NUMBER[self._tracepoint](p)
        p.jump_if(R0, ">=", syscalls.UNKNOWN, unknown)
        tasks.otherwise(p, compat, syscalls.COMPAT, found)
        tasks.otherwise(p, unknown, syscalls.UNKNOWN, found)
        p.place(found)
        p.apply(R0, "*", _ROW.size)
        p.map_value(R1, self._table.fd)
        p.apply(R1, "+", R0)
        p.load(R0, R1, VARIANT, 2)
        p.jump_if(R0, "==", 0, skip)
        p.store(FRAME, frame.SUBJECT, R1)

    def dispatch(self, p: Program, record: Record, done: Label) -> None:
        for variant, members in enumerate(self.variants, 1):
            choices, other = list(members.values()), Label()
            if variant < len(self.variants):
                p.load(R0, FRAME, frame.SUBJECT)
                p.load(R0, R0, VARIANT, 2)
                p.jump_if(R0, "!=", variant, other)
            # A call that has a variant to itself does not need the sizes from the table.
            values = choices[0].source.values if len(choices) == 1 else _shared_values(choices)
            record(p, choices[0], _event_id, values, done)
            p.jump(done)
            p.place(other)
