"""Describe system calls as events with named arguments."""

from __future__ import annotations

from functools import cache

from pmutrace.kernel import formats, registers
from pmutrace.kernel.bpf.assembler import R0, R3, Program, Register
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.source import BtfTracepoint, Source, Syscall
from pmutrace.kernel.values import Emit, Scalar, String, Value, Words
from pmutrace.trace import model

ENTER, EXIT = "sys_enter", "sys_exit"
# The rows of a table of calls: one for each number, then one for other numbers, and one for 32-bit calls.
UNKNOWN, COMPAT, ROWS = 1024, 1025, 1026
PATH_MAX = 4096

_PREFIXES = {ENTER: "syscall_entry_", EXIT: "syscall_exit_"}
# tracefs describes every argument as 8 unsigned bytes, so the real size and sign come from its C type.
_TYPES = {
    **dict.fromkeys(("int", "pid_t", "clockid_t", "timer_t", "key_t", "key_serial_t", "mqd_t"), model.S32),
    **dict.fromkeys(("rwf_t", "s32", "__s32"), model.S32),
    **dict.fromkeys(("unsigned int", "unsigned", "u32", "__u32", "uint32_t", "umode_t"), model.U32),
    **dict.fromkeys(("uid_t", "gid_t", "qid_t"), model.U32),
    **dict.fromkeys(("long", "off_t", "loff_t"), model.S64),
}
_ADDRESSES = {"addr", "start", "brk", "new_addr", "newsp"}
_BUFFERS = {"buf", "u_msg_ptr"}  # "const char *", but with no NUL at the end
_WRITABLE_STRINGS = {"filename", "dev_name", "dir_name", "type"}  # "char *", but only read


def saved_register(p: Program, target: Register, name: str, size: int = 8) -> None:
    p.load(target, ARGUMENTS, 0)
    p.load(target, target, registers.native().offset(name), size)


def _register(name: str, target: Register = R0) -> Emit:
    return lambda p: saved_register(p, target, name)


def _second_argument(p: Program) -> None:
    p.load(R0, ARGUMENTS, 8)


def _number_at_exit(p: Program) -> None:
    saved_register(p, R0, registers.native().syscall_number, 4)
    p.extend(R0, 4, signed=True)


LOAD_NUMBER = {ENTER: _second_argument, EXIT: _number_at_exit}
_RESULT = Scalar("ret", model.S64, _second_argument)


@cache
def _argument(field: formats.Field, register: str) -> Value:
    words = [word for word in field.type.split() if not word.startswith(("__user", "__attribute__"))]
    if (words == ["const", "char", "*"] and field.name not in _BUFFERS) or (
        field.name in _WRITABLE_STRINGS and words == ["char", "*"]
    ):
        return String(field.name, _register(register, R3), PATH_MAX, "user", nullable=True, flags_fault=True)
    plain = " ".join(word for word in words if word != "const")
    if "*" in words or (field.name in _ADDRESSES and plain == "unsigned long"):
        type_ = model.ADDRESS
    else:
        type_ = model.U32 if "enum" in words else _TYPES.get(plain, model.U64)
    return Scalar(field.name, type_, _register(register))


def event_name(tracepoint: str, name: str) -> str:
    return _PREFIXES[tracepoint] + name


def strings(source: Source) -> tuple[String, ...]:
    """The arguments of a call's entry that may not be in memory yet."""
    if not isinstance(source.hook, Syscall):
        return ()
    return tuple(value for value in source.values if isinstance(value, String))


def late_name(entry: Source) -> str:
    """The name of the event that records a call's late strings, just before its exit."""
    return "syscall_strings_" + entry.name.removeprefix(_PREFIXES[ENTER])


def source(tracepoint: str, name: str, number: int) -> Source:
    values: tuple[Value, ...] = (_RESULT,)
    if tracepoint == ENTER:
        fields = formats.read("syscalls", f"{ENTER}_{name}").fields[1:]
        arguments = (field for field in fields if not field.location)
        if name == "mmap":
            # The kernel declares it unsigned long, so the usual -1 would be a huge number. LTTng has an int.
            arguments = (field._replace(type="int") if field.name == "fd" else field for field in arguments)
        values = tuple(map(_argument, arguments, registers.native().syscall))
    return Source(event_name(tracepoint, name), Syscall(tracepoint, number), values)


def _unnamed(tracepoint: str, argument_registers: tuple[str, ...]) -> tuple[Value, ...]:
    number = Scalar("id", model.S64, LOAD_NUMBER[tracepoint])
    return number, _RESULT if tracepoint == EXIT else Words("args", tuple(map(_register, argument_registers)))


def unknown(tracepoint: str) -> list[Source]:
    """The events for calls whose names we do not know: 32-bit calls, and those newer than our table."""
    name, machine = event_name(tracepoint, "unknown"), registers.native()
    return [
        Source(name, Syscall(tracepoint, UNKNOWN), _unnamed(tracepoint, machine.syscall)),
        Source(f"compat_{name}", Syscall(tracepoint, COMPAT), _unnamed(tracepoint, machine.compat_syscall)),
    ]


def raw(tracepoint: str) -> Source:
    """An event of raw_syscalls.

    It uses a BTF tracepoint. With perf's kind of program, the kernel would skip every tracepoint that
    interrupts it.
    """
    values = _unnamed(tracepoint, registers.native().syscall)
    return Source(f"raw_syscalls_{tracepoint}", BtfTracepoint(tracepoint), values)
