"""Generate the code that records, at a context switch, what the outgoing thread will wait for."""

from __future__ import annotations

from pmutrace.kernel import formats, frame, registers, syscall_numbers, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, Label, Program
from pmutrace.kernel.bpf.objects import Objects
from pmutrace.kernel.capture import interpreters, native, stage
from pmutrace.kernel.frame import ARGUMENTS
from pmutrace.kernel.tasks import current
from pmutrace.kernel.values import Labelled
from pmutrace.symbols import cpython
from pmutrace.trace import model

CAUSES = ("cpu", "gil", "lock", "io", "sleep", "other")
_CPU, _GIL, _LOCK, _IO, _SLEEP, _OTHER = range(len(CAUSES))
# For these codes the cause depends on the task's state or on the call's arguments. For example, a poll or a
# select without descriptors is a sleep.
_BY_STATE, _FUTEX, _POLL, _SELECT = range(len(CAUSES), len(CAUSES) + 4)
_CALLS = {
    _FUTEX: "futex futex_wait",
    _POLL: "poll ppoll",
    _SELECT: "select pselect6",
    _LOCK: "futex_waitv flock fcntl semop semtimedop",
    _SLEEP: "nanosleep clock_nanosleep pause rt_sigsuspend rt_sigtimedwait",
    _OTHER: "clone clone3 fork vfork wait4 waitid exit exit_group",
    _IO: """
        read write readv writev pread64 pwrite64 preadv pwritev preadv2 pwritev2 open openat openat2 ioctl
        recvfrom recvmsg recvmmsg sendto sendmsg sendmmsg accept accept4 connect sendfile64 splice tee
        vmsplice copy_file_range epoll_wait epoll_pwait epoll_pwait2 fsync fdatasync sync syncfs
        sync_file_range msync io_getevents io_pgetevents io_uring_enter msgrcv msgsnd mq_timedreceive
        mq_timedsend
    """,
}
_NUMBERS = 512
_NOT_RUNNING, _INTERRUPTIBLE, _UNINTERRUPTIBLE = 0xFF, 1, 2  # in prev_state
_MAX_INTERPRETERS = 8
_ADDRESS, _ENTRY, _INTERPRETER, _REGISTERS = range(frame.SAVED, frame.SAVED + 32, 8)


def cause(field: str, owner: Objects, known: int) -> Labelled:
    """The field for the record of sched_switch. `known` is the table of interpreters."""
    numbers, causes = syscall_numbers.numbers(registers.native().name), bytearray([_BY_STATE] * _NUMBERS)
    for code, names in _CALLS.items():
        for name in numbers.keys() & names.split():
            causes[numbers[name]] = code
    table = owner.constant(bytes(causes))
    state = next(each for each in formats.read("sched", "sched_switch").fields if each.name == "prev_state")

    def load(p: Program) -> None:
        labels = {code: Label() for code in range(_SELECT + 1)}
        done = Label()
        p.load(R0, ARGUMENTS, state.offset, state.size)
        p.apply(R0, "&", _NOT_RUNNING)
        p.jump_if(R0, "==", 0, labels[_CPU])
        p.jump_if(R0, ">", _UNINTERRUPTIBLE, labels[_OTHER])  # stopped, dead, or an idle kernel thread
        _load_by_call(p, table, labels[_BY_STATE])
        for code in (_BY_STATE, _FUTEX, _POLL, _SELECT):
            p.jump_if(R0, "==", code, labels[code])
        p.jump(done)
        p.place(labels[_BY_STATE])
        p.load(R0, ARGUMENTS, state.offset, state.size)
        p.jump_if(R0, "&", _INTERRUPTIBLE, labels[_OTHER])
        p.jump(labels[_IO])
        for code, position in ((_POLL, 1), (_SELECT, 0)):
            p.place(labels[code])
            _load_argument(p, position, 4)
            p.jump_if(R0, "==", 0, labels[_SLEEP])
            p.jump(labels[_IO])
        p.place(labels[_FUTEX])
        _if_gil(p, known, labels[_GIL], labels[_LOCK])
        for code in range(len(CAUSES)):
            p.place(labels[code])
            p.move(R0, code)
            p.jump(done)
        p.place(done)

    return Labelled(
        field, model.Enum(model.U8, tuple((name, code) for code, name in enumerate(CAUSES))), load
    )


def _load_by_call(p: Program, table: int, in_none: Label) -> None:
    """Put in R0 the code for the task's current system call, or go to `in_none` if it is in none."""
    machine = registers.native()
    tasks.member(current, "mm.start_code")(p)
    p.jump_if(R0, "==", 0, in_none)
    member, bit = machine.compat_flag
    tasks.member(current, member)(p)
    p.jump_if(R0, "&", bit, in_none)
    native.locate_user_registers(p)
    p.store(FRAME, _REGISTERS, R3)
    p.apply(R3, "+", machine.offset(machine.syscall_number))
    tasks.read_memory(p, 4)
    p.jump_if(R0, ">=", _NUMBERS, in_none)
    p.map_value(R1, table)
    p.apply(R1, "+", R0)
    p.load(R0, R1, 0, 1)


def _load_argument(p: Program, position: int, size: int) -> None:
    machine = registers.native()
    p.load(R3, FRAME, _REGISTERS)
    p.apply(R3, "+", machine.offset(machine.syscall[position]))
    tasks.read_memory(p, size)


def _if_gil(p: Program, known: int, gil: Label, other: Label) -> None:
    """Go to `gil` if the futex is inside a GIL's structure, and to `other` if it is not."""

    def load_offset(name: str) -> None:
        p.load(R1, FRAME, _ENTRY)
        p.load(R1, R1, stage.offset_place(name), 2)

    def test() -> None:
        p.load(R1, FRAME, _ADDRESS)
        p.apply(R1, "-", R0)
        p.jump_if(R1, "<", cpython.GIL_SIZE, gil)

    def follow(name: str) -> None:
        load_offset(name)
        p.load(R3, FRAME, _INTERPRETER)
        p.apply(R3, "+", R1)
        tasks.read_memory(p, 8, "user")

    _load_argument(p, 0, 8)
    p.store(FRAME, _ADDRESS, R0)
    interpreters.load_image(p)
    interpreters.look_up(p, known, other)
    p.store(FRAME, _ENTRY, R2)
    p.load(R0, R2, stage.RUNTIME)
    p.jump_if(R0, "==", 0, other)
    p.store(FRAME, _INTERPRETER, R0)
    load_offset("runtime_gil")
    p.jump_if(R1, "==", 0, per_interpreter := Label())
    p.apply(R0, "+", R1)
    test()
    p.jump(other)
    p.place(per_interpreter)
    for step in ("first_interpreter", *["next_interpreter"] * (_MAX_INTERPRETERS - 1)):
        follow(step)
        p.jump_if(R0, "==", 0, other)
        p.store(FRAME, _INTERPRETER, R0)
        follow("interpreter_gil")
        test()
    p.jump(other)
