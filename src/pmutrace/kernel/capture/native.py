"""Generate the first and the last stage, which capture the registers, the C stack and the kernel frames."""

from __future__ import annotations

import mmap
import os

from pmutrace.errors import Error
from pmutrace.kernel import features, registers, tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, R4, Label, Program, Register
from pmutrace.kernel.capture import interpreters, records, stage
from pmutrace.kernel.capture.stage import BUFFER, CAPTURE, COUNTER, ROW, STACK_TOP, USED, Stage
from pmutrace.kernel.frame import ARGUMENTS, CURRENT
from pmutrace.kernel.tasks import current
from pmutrace.system import btf

_PF_KTHREAD = 0x00200000
_KERNEL_STACK_SIZE = max(16384, mmap.PAGESIZE)  # Only KASAN changes it.
_FIRST_PID_NAMESPACE = 0xEFFFFFFC
_MAX_NAMESPACE_DEPTH = 32
_PAGE = 4096
_MAX_RETURN_PROBES = 64  # MAX_URETPROBE_DEPTH
_COPY_ADDRESS, _COPY_SIZE = CAPTURE + records.COPY_ADDRESS, CAPTURE + records.COPY_SIZE


def begin(p: Stage) -> None:
    only_native, unknown, lost = Label(), Label(), Label()
    for at in range(0, records.CAPTURE_SIZE, 8):
        p.set(CAPTURE + at, 0)
    for place in (stage.TAIL_CALLS, stage.INTERPRETER, STACK_TOP):
        p.set(place, 0)
    _take_pid(p)
    tasks.member(current, "flags")(p)
    p.jump_if(R0, "&", _PF_KTHREAD, only_native)
    # This is 0 in the middle of an exec, whose registers are the old program's, and at the end of an exit.
    tasks.member(current, "mm.start_code")(p)
    p.jump_if(R0, "==", 0, only_native)
    _take_registers(p, lost)
    _find_top_of_stack(p)

    interpreters.load_image(p)
    p.set(stage.IMAGE, R0)
    interpreters.look_up(p, p.tables.interpreters, unknown, copy=ROW)
    p.get(R0, stage.RUNTIME)
    p.jump_if(R0, "==", 0, no_python := Label())
    p.continue_in(stage.FIND_THREAD)
    p.place(no_python)
    tasks.member(current, "mm.exec_vm")(p)
    p.get(R1, stage.CODE_PAGES)
    p.jump_if(R0, "<=", R1, only_native)
    p.place(unknown)
    p.continue_in(stage.FIND_FILES)
    p.place(lost)
    p.set(CAPTURE + records.FLAGS, records.NO_REGISTERS, 1)
    p.place(only_native)
    p.end_python(records.WHOLE)


def locate_user_registers(p: Program) -> None:
    """Put in R3 the address of the registers that the running task had in user space."""
    if features.has_helper("task_pt_regs"):  # Linux 5.15, dd6e10fbd9fb
        p.move(R1, CURRENT)
        p.call("task_pt_regs")
        p.move(R3, R0)
    else:
        tasks.member(current, "stack")(p)
        p.address(R3, R0, _KERNEL_STACK_SIZE - btf.kernel().size("pt_regs"))


def _take_registers(p: Stage, lost: Label) -> None:
    machine = registers.native()
    locate_user_registers(p)
    p.address(R1, ROW, BUFFER)
    p.move(R2, 8 * len(machine.saved))
    p.call("probe_read_kernel")
    register, mask, value = machine.user_mode
    p.get(R0, BUFFER + machine.offset(register))
    p.apply(R0, "&", mask)
    p.jump_if(R0, "!=", value, lost)
    for name, place in zip(machine.unwinding, (records.IP, records.SP, records.FP, records.LR), strict=False):
        p.get(R0, BUFFER + machine.offset(name))
        p.set(CAPTURE + place, R0)
    tasks.member(current, machine.thread_pointer)(p)
    p.set(stage.THREAD_POINTER, R0)
    if machine is registers.AARCH64:
        tasks.vtid(current)(p)
        p.set(stage.OWN_TID, R0)


def _find_top_of_stack(p: Stage) -> None:
    """Set STACK_TOP.

    The C library puts a thread's own data just above its stack. That is not so for the main thread.
    """
    done, anywhere = Label(), Label()
    tasks.member(current, "mm.start_stack")(p)
    p.get(R1, CAPTURE + records.SP)
    p.get(R2, stage.THREAD_POINTER)
    p.jump_if(R2, ">", R1, in_thread := Label())
    p.jump_if(R0, "<", R1, anywhere)
    p.apply(R0, "+", 16)  # The first function's frame ends here.
    p.jump(done)
    p.place(in_thread)
    p.move(R0, R2)
    p.jump(done)
    p.place(anywhere)
    p.address(R0, R1, records.LARGEST)
    p.place(done)
    p.set(STACK_TOP, R0)


def _take_pid(p: Stage) -> None:
    """Store the pid as the recorder's namespace numbers it, or 0 if the process is outside that namespace."""
    namespace, done = os.stat("/proc/self/ns/pid").st_ino, Label()
    if namespace == _FIRST_PID_NAMESPACE:
        tasks.member(current, "tgid")(p)
        p.set(CAPTURE + records.PID, R0, 4)
        return

    def at_level(part: str) -> None:
        tasks.follow(p, current, "group_leader.thread_pid", done)
        p.move(R4, COUNTER)
        tasks.upid(p, part)

    again = p.loop()
    tasks.member(current, "group_leader.thread_pid.level")(p)
    p.jump_if(R0, "<", COUNTER, done)
    at_level("ns")
    p.address(R3, R0, tasks.offset("ns.inum", "pid_namespace"))
    tasks.read_memory(p, 4)
    p.move(R1, namespace)
    p.jump_if(R0, "!=", R1, other := Label())
    at_level("nr")
    p.set(CAPTURE + records.PID, R0, 4)
    p.jump(done)
    p.place(other)
    p.repeat(_MAX_NAMESPACE_DEPTH + 1, again)
    p.place(done)


def send(p: Stage, skipped_frames: int, max_copy_size: int) -> None:
    """Generate the last stage. The first `skipped_frames` kernel frames are BPF's own, and are left out."""
    failed = Label()
    p.get(R0, CAPTURE + records.PYTHON_COUNT, 2)
    p.apply(R0, "*", records.FRAME_SIZE)
    p.apply(R0, "+", records.CAPTURE_SIZE)
    p.set(USED, R0)
    if not p.family.is_sample:
        _take_kernel_frames(p, skipped_frames)
    _copy_stack(p, min(max_copy_size, records.LARGEST))
    if registers.native() is registers.X86_64:
        _restore_return_addresses(p)
    p.get(R3, USED)
    p.get(R0, _COPY_SIZE, 4)
    p.apply(R3, "+", R0)
    p.apply(R3, "+", 7)
    p.apply(R3, "&", 0xFFF8)
    p.send(CAPTURE, records.CAPTURE, failed, is_optional=True)
    p.release(p.family.result)
    p.place(failed)
    if p.family.is_sample:
        p.release(0)
        return
    p.move(R3, records.HEAD_SIZE)
    p.send(CAPTURE, records.NO_ROOM, done := Label())
    p.place(done)
    p.release(p.family.result)


def _point_to_end(p: Stage, target: Register) -> None:
    """Point `target` just past the USED bytes of the capture."""
    p.get(target, USED)
    p.apply(target, "&", 2**15 - 1)
    p.apply(target, "+", ROW)
    p.apply(target, "+", CAPTURE)


def _take_kernel_frames(p: Stage, skipped: int) -> None:
    p.move(R1, ARGUMENTS)
    _point_to_end(p, R2)
    p.move(R3, 8 * records.MAX_KERNEL_FRAMES)
    p.move(R4, skipped)
    p.call("get_stack")
    p.jump_if(R0, ">", 8 * records.MAX_KERNEL_FRAMES, none := Label())
    p.add_to(USED, R0)
    p.apply(R0, ">>", 3)
    p.set(CAPTURE + records.KERNEL_COUNT, R0, 2)
    p.place(none)


def _copy_stack(p: Stage, most: int) -> None:
    done, fits = Label(), Label()
    p.get(R3, CAPTURE + records.SP)
    p.jump_if(R3, "==", 0, done)
    p.apply(R3, "-", registers.native().red_zone)
    p.set(_COPY_ADDRESS, R3)
    p.get(R2, STACK_TOP)
    p.apply(R2, "-", R3)
    p.jump_if(R2, "<=", most, allowed := Label())
    p.move(R2, most)
    p.place(allowed)
    p.move(R0, records.LARGEST)
    p.get(R1, USED)
    p.apply(R0, "-", R1)
    p.jump_if(R2, "<=", R0, fits)
    p.move(R2, R0)
    p.place(fits)
    p.apply(R2, "&", 0xFFFF)
    p.set(_COPY_SIZE, R2, 4)
    _point_to_end(p, R1)
    p.call("probe_read_user")
    p.jump_if(R0, "==", 0, done)
    _copy_pages(p)
    p.place(done)


def _copy_pages(p: Stage) -> None:
    """Copy the stack page by page, because some page is not in memory. That page is left as zeros.

    This happens with a large buffer on the stack that was never touched.
    """
    done, position, wanted = Label(), stage.WORD, STACK_TOP
    p.get(R0, _COPY_SIZE, 4)
    p.set(wanted, R0)
    p.set(_COPY_SIZE, 0, 4)
    p.set(position, 0)
    again = p.loop()
    p.get(R4, position)
    p.get(R0, wanted)
    p.jump_if(R4, ">=", R0, done)
    p.get(R3, _COPY_ADDRESS)
    p.apply(R3, "+", R4)
    p.move(R2, -1)
    p.apply(R2, "-", R3)
    p.apply(R2, "&", _PAGE - 1)
    p.apply(R2, "+", 1)
    p.add_to(position, R2)
    p.get(R1, USED)
    p.apply(R1, "+", R4)
    p.apply(R1, "&", 0xFFFF)
    p.apply(R1, "+", ROW)
    p.apply(R1, "+", CAPTURE)
    p.call("probe_read_user")
    p.jump_if(R0, "!=", 0, missing := Label())
    p.get(R0, position)
    p.get(R1, wanted)
    p.jump_if(R0, "<=", R1, within := Label())
    p.move(R0, R1)
    p.place(within)
    p.set(_COPY_SIZE, R0, 4)
    p.place(missing)
    p.repeat(records.LARGEST // _PAGE + 2, again)
    p.place(done)


def _restore_return_addresses(p: Stage) -> None:
    """Put the real return addresses back into the copy, where return probes have replaced them."""
    try:
        place, caller, older = (
            tasks.offset(name, "return_instance") for name in ("stack", "orig_ret_vaddr", "next")
        )
    except Error:  # This kernel has no such probes.
        return
    done, instance, trampoline, original = Label(), stage.WORD, stage.SYMBOL, stage.ENTRY

    def load(member: int) -> None:
        p.get(R3, instance)
        p.apply(R3, "+", member)
        tasks.read_memory(p, 8)

    tasks.follow(p, current, "utask.return_instances", done)
    p.set(instance, R0)
    tasks.member(current, "mm.uprobes_state.xol_area.vaddr")(p)
    p.set(trampoline, R0)
    again, other = p.loop(), Label()
    load(caller)
    p.set(original, R0)
    load(place)
    p.get(R1, _COPY_ADDRESS)
    p.apply(R0, "-", R1)
    p.get(R1, _COPY_SIZE, 4)
    p.jump_if(R0, ">=", R1, other)
    p.get(R1, USED)
    p.apply(R0, "+", R1)
    p.apply(R0, "&", 0xFFFF)
    p.apply(R0, "+", ROW)
    p.load(R1, R0, CAPTURE)
    p.get(R2, trampoline)
    p.jump_if(R1, "!=", R2, other)
    p.get(R1, original)
    p.store(R0, CAPTURE, R1)
    p.place(other)
    load(older)
    p.set(instance, R0)
    p.jump_if(R0, "==", 0, done)
    p.repeat(_MAX_RETURN_PROBES, again)
    p.place(done)
