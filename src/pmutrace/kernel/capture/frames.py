"""Generate the stage that walks a thread's Python frames.

The BPF program runs in that thread, so the frames cannot change during the walk. But the thread may have been
interrupted while it was linking a frame. If any check fails, all the Python frames are dropped.
"""

from __future__ import annotations

from pmutrace.kernel.bpf.assembler import R0, R1, R2, R3, Label
from pmutrace.kernel.capture import codes, records, stage
from pmutrace.kernel.capture.stage import (
    C_FRAME,
    CAPTURE,
    CODE_AT,
    CODE_COPY,
    ENTRY,
    FRAME_AT,
    FRAME_COPY,
    FRAMES,
    IS_OPEN,
    ROW,
    Stage,
)
from pmutrace.symbols import cpython

_FRAMES_PER_STAGE = 28
_COUNT = CAPTURE + records.PYTHON_COUNT


def walk_frames(p: Stage) -> None:
    ended, cut, broken, unsent, entry, following = (Label() for _ in range(6))
    again = p.loop()
    p.get(R3, FRAME_AT)
    p.jump_if(R3, "==", 0, ended)
    p.set(ENTRY, R3)
    p.read_structure(FRAME_COPY, "frame_owner", 1, broken)
    p.member(R0, FRAME_COPY, "frame_owner", 1)
    p.jump_if(R0, ">=", cpython.FIRST_ENTRY_OWNER, entry)
    _read_code(p, following, broken, unsent)
    _append(p, cut, broken)
    p.offset(R0, "frame_is_entry")
    p.jump_if(R0, "==", 0, following)
    p.member(R0, FRAME_COPY, "frame_is_entry", 1)
    p.jump_if(R0, "==", 0, following)
    p.get(R0, C_FRAME)
    p.set(ENTRY, R0)
    p.place(entry)
    _close_entry(p, broken)
    p.place(following)
    p.member(R0, FRAME_COPY, "frame_previous")
    p.set(FRAME_AT, R0)
    p.repeat(_FRAMES_PER_STAGE, again)
    p.continue_in(stage.WALK_FRAMES)

    p.place(ended)
    p.get(R0, IS_OPEN)
    p.jump_if(R0, "!=", 0, broken)
    p.end_python(records.WHOLE)
    p.place(cut)
    p.end_python(records.CUT)
    p.place(broken)
    p.end_python(records.BROKEN)
    p.place(unsent)
    p.release(0)


def _read_code(p: Stage, hidden: Label, broken: Label, unsent: Label) -> None:
    """Copy the frame's code object, and give it its id."""
    same = Label()
    p.member(R3, FRAME_COPY, "frame_code")
    p.apply(R3, "&", ~cpython.CODE_TAGS)
    p.jump_if(R3, "==", 0, broken)
    p.get(R0, CODE_AT)
    p.jump_if(R0, "==", R3, same)
    p.set(CODE_AT, R3)
    p.read_structure(CODE_COPY, "code_bytecode", 0, broken)
    p.member(R0, CODE_COPY, "object_type")
    p.get(R1, stage.CODE_TYPE)
    p.jump_if(R0, "!=", R1, broken)
    codes.identify(p)
    codes.define_if_new(p, unsent)
    p.place(same)
    # From 3.13 on, a hidden frame checks what __init__ returns. Python never shows it, so we skip it too.
    p.member(R0, CODE_COPY, "code_file")
    p.member(R1, CODE_COPY, "code_name")
    p.apply(R0, "^", R1)
    p.member(R1, CODE_COPY, "code_first_line", 4)
    p.apply(R0, "|", R1)
    p.jump_if(R0, "==", 0, hidden)


def _append(p: Stage, cut: Label, broken: Label) -> None:
    _locate_bytecode(p, broken)
    p.member(R2, FRAME_COPY, "frame_instruction")
    p.apply(R2, "-", R0)
    p.apply(R2, "s>>", 1)
    p.address(R0, R2, 1)  # Before 3.13, a frame that has not begun is at -1.
    p.member(R1, CODE_COPY, "bytes_size")
    p.jump_if(R0, ">", R1, broken)
    p.get(R1, _COUNT, 2)
    p.jump_if(R1, ">=", records.MAX_FRAMES, cut)
    p.address(R0, R1, 1)
    p.set(_COUNT, R0, 2)
    p.apply(R1, "*", records.FRAME_SIZE)
    p.apply(R1, "+", ROW)
    p.get(R0, stage.CODE_ID)
    p.store(R1, FRAMES + records.CODE, R0)
    p.store(R1, FRAMES + records.INSTRUCTION, R2)
    p.store(R1, FRAMES + records.ENTRY, 0)
    p.set(IS_OPEN, 1)


def _locate_bytecode(p: Stage, broken: Label) -> None:
    """Put in R0 the address of the bytecode that this thread runs."""
    shared, done = Label(), Label()
    p.offset(R0, "code_bytecodes")
    p.jump_if(R0, "==", 0, shared)
    p.member(R1, FRAME_COPY, "frame_bytecode_index", 4)
    p.jump_if(R1, "==", 0, shared)
    p.apply(R1, "+", 1)
    p.apply(R1, "*", 8)
    p.member(R3, CODE_COPY, "code_bytecodes")
    p.apply(R3, "+", R1)
    p.read_word(broken)
    p.jump(done)
    p.place(shared)
    p.member_address(CODE_AT, "code_bytecode")
    p.move(R0, R3)
    p.place(done)


def _close_entry(p: Stage, broken: Label) -> None:
    """Store ENTRY in the last frame, which was called from C.

    ENTRY is the address of an object on the C stack. The recorder uses it to place the Python frames among
    the native ones.
    """
    closed, done = Label(), Label()
    p.get(R0, IS_OPEN)
    p.jump_if(R0, "==", 0, closed)
    p.get(R1, _COUNT, 2)
    p.jump_if(R1, ">", records.MAX_FRAMES, broken)
    p.apply(R1, "*", records.FRAME_SIZE)
    p.apply(R1, "+", ROW)
    p.get(R0, ENTRY)
    p.store(R1, FRAMES - records.FRAME_SIZE + records.ENTRY, R0)
    p.set(IS_OPEN, 0)
    p.place(closed)
    # Before 3.13, a new cframe is visible before it is filled in. In a complete one, the previous cframe
    # points to the previous frame.
    p.offset(R0, "cframe_previous")
    p.jump_if(R0, "==", 0, done)
    p.member_address(C_FRAME, "cframe_previous")
    p.read(C_FRAME, 8, broken)
    p.member_address(C_FRAME, "cframe_frame")
    p.read_word(broken)
    p.member(R1, FRAME_COPY, "frame_previous")
    p.jump_if(R0, "!=", R1, broken)
    p.place(done)
