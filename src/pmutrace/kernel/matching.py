"""Generate the code that matches a string. It reads a piece at a time, because the BPF stack is small.

Each function leaves 1 or 0 in R0. A filter runs before space in the ring is reserved, so this code is free to
use the registers RECORD and CURSOR.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Callable

from pmutrace.kernel import frame, tasks
from pmutrace.kernel.bpf.assembler import FRAME, R0, R1, R2, R3, R4, R5, Label, Program
from pmutrace.kernel.values import String

Tables = Callable[[bytes], int]  # Returns the descriptor of a BPF array that holds these bytes.

MAX_GLOB = 63
MAX_COMPARED = frame.TEXT_SIZE // 2
_PIECE = 128
_MAX_SCANNED = 4096  # The verifier checks every iteration of a loop, so a loop must be short.
_STATE, _ADDRESS = frame.RECORD, frame.CURSOR


def _is_anchored(parts: list[bytes]) -> bool:
    """Whether the pattern has no star, or has stars only at its end."""
    return not any(parts[1:])


def can_match(parts: list[bytes]) -> bool:
    return _is_anchored(parts) or sum(map(len, parts)) <= MAX_GLOB


def _read(p: Program, text: String, size: int, fails: Label, to: int = frame.TEXT) -> None:
    p.address(R1, FRAME, to)
    p.move(R2, size)
    p.move(R3, _ADDRESS)
    p.call(f"probe_read_{text.space}_str")
    p.jump_if(R0, "s<", 0, fails)  # Older kernels give 0 for an empty string in user memory.


def _set_result(p: Program, fails: Label) -> None:
    p.move(R0, 1)
    tasks.otherwise(p, fails, 0, done := Label())
    p.place(done)


def match(p: Program, text: String, parts: list[bytes], tables: Tables | None) -> None:
    """Match a glob. `parts` are the literal pieces between its stars."""
    fails = Label()
    text.locate(p)
    p.move(_ADDRESS, R3)
    if _is_anchored(parts):
        has_star = len(parts) > 1
        _begins_with(p, text, parts[0] if has_star else parts[0] + b"\0", fails)
    elif tables:
        _scan(p, text, parts, tables, fails)
    _set_result(p, fails)


def _begins_with(p: Program, text: String, prefix: bytes, fails: Label) -> None:
    if len(prefix) > text.limit:
        # A conditional jump keeps the code after it reachable.
        p.move(R0, 0)
        p.jump_if(R0, "==", 0, fails)
        return
    for start in range(0, len(prefix), _PIECE):
        piece = prefix[start : start + _PIECE]
        _read(p, text, min(len(piece) + 1, text.limit - start), fails)
        for at, byte in enumerate(piece):
            p.load(R0, FRAME, frame.TEXT + at, 1)
            p.jump_if(R0, "!=", byte, fails)
        p.apply(_ADDRESS, "+", _PIECE)


def _scan(p: Program, text: String, parts: list[bytes], tables: Tables, fails: Label) -> None:
    """Match with the shift-and algorithm. Bit N of the state is set if the first N literal bytes match."""
    masks, stars, length = [0] * 256, 0, 0
    for part in parts:
        for byte in part:
            length += 1
            masks[byte] |= 1 << length
        stars |= 1 << length
    if parts[-1]:
        stars ^= 1 << length
    table = tables(struct.pack("<256Q", *masks))
    piece, ended = min(_PIECE, text.limit - 1), Label()

    p.move(_STATE, 1)
    p.move(R0, math.ceil(min(text.limit - 1, _MAX_SCANNED) / piece))
    p.store(FRAME, frame.SAVED, R0)
    next_piece = p.place(Label())
    _read(p, text, piece + 1, fails)
    p.move(R4, 0)
    p.move(R5, stars)
    next_byte = p.place(Label())
    p.move(R0, FRAME)
    p.apply(R0, "+", R4)
    p.load(R0, R0, frame.TEXT, 1)
    p.jump_if(R0, "==", 0, ended)
    p.apply(R0, "<<", 3)
    p.map_value(R1, table)
    p.apply(R1, "+", R0)
    p.load(R1, R1, 0)
    p.move(R2, _STATE)
    p.apply(R2, "<<", 1)
    p.apply(R2, "&", R1)
    p.apply(_STATE, "&", R5)
    p.apply(_STATE, "|", R2)
    p.apply(R4, "+", 1)
    p.jump_if(R4, "<", piece, next_byte)
    p.apply(_ADDRESS, "+", piece)
    p.load(R0, FRAME, frame.SAVED)
    p.apply(R0, "-", 1)
    p.store(FRAME, frame.SAVED, R0)
    p.jump_if(R0, "!=", 0, next_piece)

    p.place(ended)
    p.apply(_STATE, ">>", length)
    p.jump_if(_STATE, "==", 0, fails)


def equal(p: Program, left: String, right: String) -> None:
    """Compare two strings, of which one is short."""
    fails, same, size = Label(), Label(), min(left.limit, right.limit)
    places = frame.TEXT, frame.TEXT + MAX_COMPARED
    for text, place in zip((left, right), places, strict=True):
        text.locate(p)
        p.move(_ADDRESS, R3)
        _read(p, text, min(size + 1, text.limit, MAX_COMPARED), fails, place)
    for at in range(size):
        p.load(R0, FRAME, places[0] + at, 1)
        p.load(R1, FRAME, places[1] + at, 1)
        p.jump_if(R0, "!=", R1, fails)
        p.jump_if(R0, "==", 0, same)
    p.place(same)
    _set_result(p, fails)
