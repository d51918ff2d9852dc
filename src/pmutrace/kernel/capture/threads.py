"""Generate the stage that finds the running thread's PyThreadState."""

from __future__ import annotations

from pmutrace.kernel import registers, tasks
from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, R5, Label
from pmutrace.kernel.capture import codes, records, stage
from pmutrace.kernel.capture.stage import C_FRAME, FRAME_AT, INTERPRETER, SALT, STRUCTURE, THREAD, Stage

# A hint is the address where a thread's state was last found. The low bits of the tid are its index.
_HINTS = 16384
TABLE_SIZE = 8 * _HINTS
_THREADS_PER_STAGE = 48
_PTHREAD_SIZE = 4096  # On arm64 the thread pointer lies past the structure that pthread_self() gives.


def find_thread(p: Stage) -> None:
    found, none, broken, search, following = (Label() for _ in range(5))
    p.get(R0, INTERPRETER)
    p.jump_if(R0, "!=", 0, search)
    p.member_address(stage.RUNTIME, "first_interpreter")
    p.read_word(none)
    p.jump_if(R0, "==", 0, none)
    p.set(INTERPRETER, R0)
    _try_hint(p, found, broken)
    _first_thread(p, broken)

    p.place(search)
    again = p.loop()
    p.get(R3, THREAD)
    p.jump_if(R3, "==", 0, exhausted := Label())
    _read_if_ours(p, other := Label(), broken)
    _if_in_python(p, found, broken)
    p.place(other)
    p.member(R0, STRUCTURE, "thread_next")
    p.set(THREAD, R0)
    p.jump(following)
    p.place(exhausted)
    p.member_address(INTERPRETER, "next_interpreter")
    p.read_word(broken)
    p.jump_if(R0, "==", 0, none)
    p.set(INTERPRETER, R0)
    _first_thread(p, broken)
    p.place(following)
    p.repeat(_THREADS_PER_STAGE, again)
    p.continue_in(stage.FIND_THREAD)

    p.place(found)
    _locate_hint(p)
    p.get(R0, THREAD)
    p.store(R2, 0, R0)
    _salt(p)
    codes.prepare(p)
    p.set(stage.IS_OPEN, 0)
    p.continue_in(stage.WALK_FRAMES)
    p.place(none)
    p.end_python(records.WHOLE)
    p.place(broken)
    p.end_python(records.BROKEN)


def _first_thread(p: Stage, broken: Label) -> None:
    p.member_address(INTERPRETER, "first_thread")
    p.read(THREAD, 8, broken)


def _locate_hint(p: Stage) -> None:
    p.get(R0, stage.OWNER)
    p.apply(R0, "&", _HINTS - 1)
    p.apply(R0, "*", 8)
    p.map_value(R2, p.tables.threads)
    p.apply(R2, "+", R0)


def _try_hint(p: Stage, found: Label, broken: Label) -> None:
    """Use the hint if that state belongs to this thread, and is still in the newest interpreter's list."""
    stale, linked = Label(), Label()
    _locate_hint(p)
    p.load(R3, R2, 0)
    p.set(THREAD, R3)
    _read_if_ours(p, stale, stale)
    p.member(R0, STRUCTURE, "thread_interpreter")
    p.get(R1, INTERPRETER)
    p.jump_if(R0, "!=", R1, stale)
    p.member(R3, STRUCTURE, "thread_previous")
    p.jump_if(R3, "==", 0, is_first := Label())
    p.offset(R1, "thread_next")
    p.apply(R3, "+", R1)
    p.jump(linked)
    p.place(is_first)
    p.member_address(INTERPRETER, "first_thread")
    p.place(linked)
    p.read_word(stale)
    p.get(R1, THREAD)
    p.jump_if(R0, "!=", R1, stale)
    _if_in_python(p, found, broken)
    p.place(stale)


def _read_if_ours(p: Stage, other: Label, unreadable: Label) -> None:
    """Copy the thread state at R3. Go to `other` if it belongs to another thread."""
    p.read_structure(STRUCTURE, "thread_native_id", 8, unreadable)
    p.get(R0, stage.THREAD_POINTER)
    p.member(R1, STRUCTURE, "thread_id")
    if registers.native() is registers.X86_64:
        p.jump_if(R0, "!=", R1, other)
        return
    ours, known = Label(), Label()
    p.jump_if(R0, "!=", 0, known)
    # The kernel learns a main thread's pointer only when it first switches from it.
    p.get(R0, stage.OWN_TID)
    p.member(R1, STRUCTURE, "thread_native_id")
    p.jump_if(R0, "==", R1, ours)
    p.jump(other)
    p.place(known)
    p.apply(R0, "-", R1)
    p.jump_if(R0, ">=", _PTHREAD_SIZE, other)
    p.place(ours)


def _if_in_python(p: Stage, found: Label, broken: Label) -> None:
    """If the copied state has a frame, put the innermost one in FRAME_AT and go to `found`."""
    idle = Label()
    p.member(R0, STRUCTURE, "thread_frame")
    p.jump_if(R0, "==", 0, idle)
    p.set(FRAME_AT, R0)
    p.offset(R1, "cframe_previous")
    p.jump_if(R1, "==", 0, found)
    p.set(C_FRAME, R0)
    p.member_address(C_FRAME, "cframe_previous")
    p.read_word(broken)
    p.jump_if(R0, "==", 0, idle)  # This is the root cframe, which runs no code.
    p.member_address(C_FRAME, "cframe_frame")
    p.read_word(broken)
    p.set(FRAME_AT, R0)
    p.jump_if(R0, "!=", 0, found)
    p.jump(broken)
    p.place(idle)


def _salt(p: Stage) -> None:
    """Set SALT to a hash that identifies this interpreter among all others, past and present."""
    p.get(R0, INTERPRETER)
    p.set(SALT, R0)
    for path in ("tgid", "group_leader.start_time", "self_exec_id"):
        tasks.member(tasks.current, path)(p)
        p.get(R1, SALT)
        p.move(R5, stage.MULTIPLIER)
        stage.mix(p)
        p.set(SALT, R0)
