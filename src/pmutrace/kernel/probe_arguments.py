"""Read a probe's arguments as `perf probe` spells them: [NAME=]PLACE[:TYPE]."""

from __future__ import annotations

import re

from pmutrace.errors import Error
from pmutrace.kernel import registers, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Program
from pmutrace.kernel.frame import ARGUMENTS, SCRATCH
from pmutrace.kernel.values import Emit, Scalar, String, Value
from pmutrace.trace import model

RESULT = "$retval"
_FIRST = re.compile(r"\s+(?=[A-Za-z_]\w*=(?!=)|%(?!return)\w|\$|[-+]u?\w+\(|[@\\]\w)")
_ARGUMENT = re.compile(r"(?:([A-Za-z_]\w*)=)?([^:=]+)(?::(.*))?")
_MEMORY = re.compile(r"([-+])(u?)(0x[0-9a-fA-F]{1,7}|\d{1,9})\((.+)\)")
_LONGEST_STRING = 4096
_MAX_ARGUMENTS, _MAX_NESTING = 32, 8
_PLACES = "$arg1 to $arg6, $retval, a register such as %di, $stack, $stackN, or +OFFSET(PLACE)"


def split(text: str) -> tuple[str, list[str]]:
    """Split a function's name, which may contain spaces, from the arguments after it."""
    function, *rest = _FIRST.split(text.strip(), maxsplit=1)
    return function, rest[0].split() if rest else []


def register(name: str) -> Emit:
    return lambda p: p.load(R0, ARGUMENTS, registers.native().offset(name))


def saved_name(name: str, machine: registers.Architecture) -> str | None:
    """The name in pt_regs of a register as an assembler writes it, such as "di" for "%edi"."""
    if match := re.fullmatch(r"%(r\d+)[dwb]?|%[re]?([sd]i|[sb]p)l?|%[re]?([a-d])[xl]", name):
        name = match[1] or match[2] or f"{match[3]}x"
    elif re.fullmatch(r"w\d+", name):
        name = f"x{name[1:]}"
    return name if name in machine.saved else None


def parse(texts: list[str], on_return: bool, space: str) -> tuple[Value, ...]:
    """Parse the arguments. `space` is the memory that pointers point into: "user" or "kernel"."""
    if len(texts) > _MAX_ARGUMENTS:
        raise Error(f"a probe can have {_MAX_ARGUMENTS} arguments, and this has {len(texts)}")
    values = tuple(each for at, text in enumerate(texts, 1) for each in _values(text, at, on_return, space))
    names = [value.name for value in values]
    if not on_return:
        names.append("ip")
    if twice := [name for name in names if names.count(name) > 1]:
        raise Error(f"a probe has two fields called {twice[0]!r}: name one, as in 'size=$arg1'")
    return values


def _default_name(place: str, position: int) -> str:
    if place == RESULT:
        return "ret"
    return place.removeprefix("$") if place.startswith("$arg") else f"arg{position}"


def _values(text: str, position: int, on_return: bool, space: str) -> list[Value]:
    if not (match := _ARGUMENT.fullmatch(text)) or text.count("(") > _MAX_NESTING:
        raise Error(f"bad probe argument {text!r}: write [NAME=]PLACE[:TYPE], with up to {_MAX_NESTING} '('")
    place, type_name = match[2], (match[3] or "x64").lower()
    name = match[1] or _default_name(place, position)
    if type_name in ("string", "ustring"):
        locate, space = _address(place, on_return, "user" if type_name == "ustring" else space)
        return [String(name, locate, _LONGEST_STRING, space, nullable=True)]
    if not (number := re.fullmatch(r"([sux])(8|16|32|64)?", type_name)):
        raise Error(f"{text!r} has an unknown type: give u8 to u64, s8 to s64, x8 to x64, string or ustring")
    size = int(number[2] or 64) // 8
    type_ = model.Integer(size, signed=number[1] == "s", base=16 if number[1] == "x" else 10)
    value = Scalar(name, type_, _load(place, size, on_return, space))
    if not _MEMORY.fullmatch(place):
        return [value]
    locate, space = _address(place, on_return, space)

    def has_failed(p: Program) -> None:
        locate(p)
        p.address(R1, FRAME, SCRATCH)
        p.move(R2, size)
        p.call(f"probe_read_{space}")
        p.apply(R0, ">>", 63)

    # Memory that cannot be read gives 0. The second field tells that from a real 0.
    return [value, Scalar(f"{name}_fault", model.Integer(1), has_failed)]


def _address(place: str, on_return: bool, space: str) -> tuple[Emit, str]:
    """Return code that leaves an address in R3, and the space that the address is in.

    For +OFFSET(PLACE) it is the address of that memory. For any other place it is the place's value.
    """
    memory = _MEMORY.fullmatch(place)
    base = _load(memory[4] if memory else place, 8, on_return, space)
    offset = int(memory[1] + memory[3], 16 if "x" in memory[3] else 10) if memory else 0

    def locate(p: Program) -> None:
        base(p)
        p.move(R3, R0)
        p.apply(R3, "+", offset)

    return locate, "user" if memory and memory[2] else space


def _load(place: str, size: int, on_return: bool, space: str) -> Emit:
    machine = registers.native()
    if slot := re.fullmatch(r"\$stack(\d{1,4})", place):
        place = f"+{8 * int(slot[1])}($stack)"
    if _MEMORY.fullmatch(place):
        locate, space = _address(place, on_return, space)

        def load(p: Program) -> None:
            locate(p)
            tasks.read_memory(p, size, space)

        return load
    if argument := re.fullmatch(r"\$arg([1-6])", place):
        if on_return:
            raise Error(f"{place} is gone when the function returns: record it on the entry probe")
        return register(machine.function[int(argument[1]) - 1])
    if place == RESULT:
        return register(machine.result)
    if place == "$stack":
        return register("sp")
    if place[0] == "%" and (name := saved_name(place, machine) or saved_name(place[1:], machine)):
        return register(name)
    raise Error(f"a probe cannot read {place!r}: give {_PLACES}")
