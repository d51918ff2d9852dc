"""Give block events the fields that tools for LTTng's traces read."""

from __future__ import annotations

from pmutrace.kernel import contexts, tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, Label, Program
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.values import Block, Scalar, Value
from pmutrace.trace import model
from pmutrace.trace.block_names import STORED_FLAGS, STORED_LETTERS

# The kernel describes a request with letters: an optional F, then the operation, then options. These are the
# bits that LTTng uses for them.
_PREFLUSH = 1024
_ZONE_OPERATIONS = dict.fromkeys((b"ZRA", b"ZR", b"ZA", b"ZF", b"ZO", b"ZC"), 0)
_OPERATIONS = {b"W": 1, b"DE": 2 | 128, b"D": 2, b"R": 4, b"F": 256, b"N": 0, **_ZONE_OPERATIONS}
_OPTIONS = {b"F": 512, b"A": 8, b"S": 32, b"M": 64}


def _unless_next(p: Program, letters: bytes, otherwise: Label) -> None:
    p.move(R2, R1)
    p.apply(R2, "&", (1 << 8 * len(letters)) - 1)
    p.jump_if(R2, "!=", int.from_bytes(letters, "little"), otherwise)


def _take_one(p: Program, choices: dict[bytes, int], length: int = 0) -> None:
    """If the letters in R1 begin with one of the choices, set its bits in R0 and remove its letters.

    With a `length`, only that many letters are removed.
    """
    done = Label()
    for letters, bits in choices.items():
        _unless_next(p, letters, other := Label())
        p.apply(R0, "|", bits)
        p.apply(R1, ">>", 8 * (length or len(letters)))
        p.jump(done)
        p.place(other)
    p.place(done)


def _flags(offset: int) -> Scalar:
    def load(p: Program) -> None:
        p.address(R3, ARGUMENTS, offset)
        tasks.read_memory(p, 8)
        p.move(R1, R0)
        p.move(R0, 0)
        _take_one(p, {b"F" + operation[:1]: _PREFLUSH for operation in _OPERATIONS}, length=1)
        _take_one(p, _OPERATIONS)
        for letter, bit in _OPTIONS.items():
            _take_one(p, {letter: bit})

    return Scalar(STORED_FLAGS, model.U32, load)


def as_lttng(values: tuple[Value, ...]) -> tuple[Value, ...]:
    """Turn `rwbs` into a number. If the event has the current task's name, add the task's id too."""
    changed: list[Value] = []
    added: list[Value] = []
    for value in values:
        if value.name == STORED_FLAGS and isinstance(value, Block):
            changed.append(_flags(value.offset))
            added.append(value._replace(name=STORED_LETTERS))
        else:
            changed.append(value)
        if value.name == "comm":
            added.append(contexts.task_context("tid", "tid"))
    return (*changed, *added)
