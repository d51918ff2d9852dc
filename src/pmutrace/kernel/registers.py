"""Where each architecture keeps the arguments of system calls and of functions."""

from __future__ import annotations

import os
from functools import cache

from pmutrace.errors import Error
from pmutrace.tuples import NamedTuple


class Architecture(NamedTuple):
    name: str
    saved: tuple[str, ...]  # the registers in the order of struct pt_regs, which is part of the ABI
    syscall: tuple[str, ...]
    compat_syscall: tuple[str, ...]
    syscall_number: str
    compat_flag: tuple[str, int]  # the member of a task, and the bit in it, that mark a 32-bit call
    function: tuple[str, ...]
    result: str
    ip: str
    unwinding: tuple[str, ...]  # the instruction, stack and frame pointers, and any link register
    user_mode: tuple[str, int, int]  # a saved register, a mask, and the masked value in a 64-bit program
    thread_pointer: str  # the member of a task
    red_zone: int  # the bytes below the stack pointer that a function may use

    def offset(self, register: str) -> int:
        return 8 * self.saved.index(register)


def _names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


_X = tuple(f"x{number}" for number in range(31))
X86_64 = Architecture(
    name="x86_64",
    saved=_names("r15 r14 r13 r12 bp bx r11 r10 r9 r8 ax cx dx si di orig_ax ip cs flags sp"),
    syscall=_names("di si dx r10 r8 r9"),
    compat_syscall=_names("bx cx dx si di bp"),
    syscall_number="orig_ax",
    compat_flag=("thread_info.status", 1 << 1),
    function=_names("di si dx cx r8 r9"),
    result="ax",
    ip="ip",
    unwinding=_names("ip sp bp"),
    user_mode=("cs", 0xFFFF, 0x33),
    thread_pointer="thread.fsbase",
    red_zone=128,
)
AARCH64 = Architecture(
    name="aarch64",
    saved=(*_X, "sp", "pc", "pstate", "orig_x0", "syscallno"),
    syscall=_X[:6],
    compat_syscall=_X[:6],
    syscall_number="syscallno",
    compat_flag=("thread_info.flags", 1 << 22),
    function=_X[:6],
    result="x0",
    ip="pc",
    unwinding=_names("pc sp x29 x30"),
    user_mode=("pstate", 0x1F, 0),
    thread_pointer="thread.uw.tp_value",
    red_zone=0,
)


@cache
def native() -> Architecture:
    machine = os.uname().machine
    for architecture in (X86_64, AARCH64):
        if architecture.name == machine:
            return architecture
    raise Error(f"system calls and probes can be traced on x86-64 and arm64, and this is {machine}")
