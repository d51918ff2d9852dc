"""Assemble eBPF instructions."""

from __future__ import annotations

import struct


class Register(int):
    """A register's number. The type tells it from an immediate operand."""


# A call takes its arguments in R1 to R5, clobbers them, and returns in R0. R6 to R9 keep their values. FRAME
# points to the top of the stack.
R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, FRAME = map(Register, range(11))

CURRENT_CPU = 0xFFFFFFFF  # BPF_F_CURRENT_CPU, an index for the helpers that take an array of perf events

_HELPERS = {
    "map_lookup_elem": 1,
    "ktime_get_ns": 5,
    "get_smp_processor_id": 8,
    "tail_call": 12,
    "get_current_pid_tgid": 14,
    "perf_event_read": 22,
    "perf_event_output": 25,
    "get_current_task": 35,
    "get_stack": 67,
    "probe_read_user": 112,
    "probe_read_kernel": 113,
    "probe_read_user_str": 114,
    "probe_read_kernel_str": 115,
    "ringbuf_output": 130,
    "ringbuf_reserve": 131,
    "ringbuf_submit": 132,
    "ringbuf_discard": 133,
    "ringbuf_query": 134,
    "get_current_task_btf": 158,
    "task_pt_regs": 175,
}
_OPERATIONS = {
    "+": 0x00, "-": 0x10, "*": 0x20, "/": 0x30, "|": 0x40, "&": 0x50,
    "<<": 0x60, ">>": 0x70, "%": 0x90, "^": 0xA0, "=": 0xB0, "s>>": 0xC0,
}  # fmt: skip
_CONDITIONS = {
    "==": 0x10, ">": 0x20, ">=": 0x30, "&": 0x40, "!=": 0x50, "s>": 0x60,
    "s>=": 0x70, "<": 0xA0, "<=": 0xB0, "s<": 0xC0, "s<=": 0xD0,
}  # fmt: skip
_SIZES = {4: 0x00, 2: 0x08, 1: 0x10, 8: 0x18}
_ALU, _JUMP, _FROM_REGISTER = 0x07, 0x05, 0x08
_LOAD, _STORE_IMMEDIATE, _STORE, _ATOMIC_ADD = 0x61, 0x62, 0x63, 0xC3
_WIDE, _CALL, _EXIT = 0x18, 0x85, 0x95
_MAP, _MAP_VALUE = 1, 2  # what the operand of a wide load is
_KERNEL_FUNCTION = 2  # BPF_PSEUDO_KFUNC_CALL
_INSTRUCTION = struct.Struct("<BBhi")
_LONGEST_JUMP = 2**15 - 1


class TooLong(Exception):
    """The program is so long that a jump does not fit in its 16 bits."""


class Label:
    __slots__ = ("position", "used")

    def __init__(self) -> None:
        self.position = -1
        self.used = False


class Program:
    """A program that is being built. Unreachable instructions are left out, as the verifier refuses them."""

    def __init__(self) -> None:
        self._code = bytearray()
        self._jumps: list[tuple[int, Label]] = []
        self._reachable = True

    def _emit(self, opcode: int, target: int = 0, source: int = 0, offset: int = 0, value: int = 0) -> None:
        if self._reachable:
            self._code += _INSTRUCTION.pack(opcode, source << 4 | target, offset, value)

    def _wide(self, target: Register, kind: int, low: int, high: int) -> None:
        self._emit(_WIDE, target, kind, 0, (low + 2**31) % 2**32 - 2**31)
        self._emit(0, 0, 0, 0, (high + 2**31) % 2**32 - 2**31)

    def _operate(self, opcode: int, target: Register, operand: int) -> None:
        if type(operand) is Register:
            self._emit(opcode | _FROM_REGISTER, target, operand)
        else:
            self._emit(opcode, target, 0, 0, operand)

    def move(self, target: Register, source: int) -> None:
        if -(2**31) <= source < 2**31:
            self._operate(_ALU | _OPERATIONS["="], target, source)
        else:
            self._wide(target, 0, source, source >> 32)

    def apply(self, target: Register, operation: str, operand: int) -> None:
        """``target operation= operand``, in 64 bits."""
        self._operate(_ALU | _OPERATIONS[operation], target, operand)

    def address(self, target: Register, base: Register, offset: int) -> None:
        self.move(target, base)
        self.apply(target, "+", offset)

    def extend(self, target: Register, size: int, signed: bool) -> None:
        """Widen the low `size` bytes of a register to all of it."""
        if size < 8:
            self.apply(target, "<<", 64 - 8 * size)
            self.apply(target, "s>>" if signed else ">>", 64 - 8 * size)

    def map(self, target: Register, fd: int) -> None:
        self._wide(target, _MAP, fd, 0)

    def map_value(self, target: Register, fd: int, offset: int = 0) -> None:
        """Point `target` into the value of an array that has only one."""
        self._wide(target, _MAP_VALUE, fd, offset)

    def load(self, target: Register, base: Register, offset: int, size: int = 8) -> None:
        self._emit(_LOAD | _SIZES[size], target, base, offset)

    def store(self, base: Register, offset: int, source: int, size: int = 8) -> None:
        if type(source) is Register:
            self._emit(_STORE | _SIZES[size], base, source, offset)
        else:
            self._emit(_STORE_IMMEDIATE | _SIZES[size], base, 0, offset, source)

    def atomic_add(self, base: Register, offset: int, source: Register) -> None:
        self._emit(_ATOMIC_ADD | _SIZES[8], base, source, offset)

    def call(self, helper: str) -> None:
        self._emit(_CALL, value=_HELPERS[helper])

    def call_kernel_function(self, btf_id: int) -> None:
        """Call a kfunc. It takes and clobbers the same registers as a helper."""
        self._emit(_CALL, source=_KERNEL_FUNCTION, value=btf_id)

    def _add_jump(self, label: Label) -> None:
        if self._reachable:
            label.used = True
            self._jumps.append((len(self._code), label))

    def jump_if(self, left: Register, condition: str, right: int, label: Label) -> None:
        self._add_jump(label)
        self._operate(_JUMP | _CONDITIONS[condition], left, right)

    def jump(self, label: Label) -> None:
        self._add_jump(label)
        self._emit(_JUMP)
        self._reachable = False

    def place(self, label: Label) -> Label:
        label.position = len(self._code)
        self._reachable |= label.used
        return label

    def leave(self, result: int) -> None:
        """``return result``"""
        self.move(R0, result)
        self._emit(_EXIT)
        self._reachable = False

    def finish(self, result: int) -> bytes:
        """End with ``return result``."""
        self.leave(result)
        for position, label in self._jumps:
            distance = (label.position - position) // _INSTRUCTION.size - 1
            if abs(distance) > _LONGEST_JUMP:
                raise TooLong
            struct.pack_into("<h", self._code, position + 2, distance)
        return bytes(self._code)
