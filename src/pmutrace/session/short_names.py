"""Shorten the names of native functions, so that a call's event stays small."""

from __future__ import annotations

import re
import zlib

from pmutrace.symbols.frame import Frame

MAX_BYTES = 80
_CUT = "..."
_PIECES = re.compile(r"\boperator(?:<=>|<<=?|>>=?|<=?|>=?|->\*?)|->|\w+|.", re.DOTALL)


def shortened(function: Frame, label: str) -> str:
    """The label if it is short enough. Otherwise a part of it, with a hash that tells namesakes apart."""
    whole = encoded(label)
    if len(whole) <= MAX_BYTES:
        return label
    suffix = f" #{zlib.crc32(whole):08x}"
    room = MAX_BYTES - len(suffix)
    for text in (label, function.name):
        short = encoded(without_template_arguments(text))
        if len(short) <= room:
            return short.decode() + suffix
    # The end has the function's own name, so it gets the larger part.
    head = room // 4
    tail = room - head - len(_CUT)
    return short[:head].decode(errors="ignore") + _CUT + short[-tail:].decode(errors="ignore") + suffix


def encoded(name: str) -> bytes:
    return name.encode(errors="backslashreplace")


def without_template_arguments(text: str, in_their_place: str = f"<{_CUT}>") -> str:
    kept, depth = [], 0
    for piece in _PIECES.findall(text):
        if piece == "<":
            depth += 1
        elif piece == ">" and depth:
            depth -= 1
            if not depth:
                kept.append(in_their_place)
        elif not depth:
            kept.append(piece)
    return text if depth else "".join(kept)
