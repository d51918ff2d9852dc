"""Split the text of ``record -e`` into events, and tell probes from other events."""

from __future__ import annotations

import os
import re

PROBE_PREFIXES = ("elf:", "uprobe:", "uretprobe:", "sdt:", "usdt:", "kprobe:", "kretprobe:")


def is_probe(text: str) -> bool:
    """Whether `text` is PATH:SYMBOL, or has a probe's prefix."""
    text = text.strip()
    path, colon, _ = text.partition(":")
    if text.startswith(PROBE_PREFIXES) or (colon and path.startswith(("/", "./", "../", "~/"))):
        return True
    if colon and re.fullmatch(r"(?!libata$)lib[\w+-]+|[\w.+-]+\.so(\.\d+)*", path):  # libata has tracepoints.
        return True
    if re.search(r"\w::|%|\$|\w\+\d|:0x", text) and names_a_program(text):  # Only a probe looks like this.
        return True
    return bool(colon) and ("/" in path or "." in path) and os.path.isfile(path)


def names_a_program(text: str) -> bool:
    """Whether `text` could be PROGRAM:SYMBOL, for a program in this folder or on PATH."""
    program, colon, _ = text.partition(":")
    return bool(colon) and any(os.path.isfile(f"{folder}/{program}") for folder in (".", *os.get_exec_path()))


def split(text: str) -> list[str]:
    """Split at commas, except inside braces, between a PMU's slashes, or in a C++ name's brackets."""
    pieces: list[str] = []
    is_open = False
    for part in text.split(","):
        if is_open:
            pieces[-1] += "," + part
        else:
            pieces.append(part)
        piece = pieces[-1].strip()
        # The slash of mem:ADDRESS/LENGTH is never closed.
        slashes = sum(c == "/" and not piece[at + 1 : at + 2].isdigit() for at, c in enumerate(piece))
        if is_probe(piece):
            name = re.sub(r"operator ?[-<>=]+", "", piece.partition(":")[2])
            is_open = name.count("(") > name.count(")") or name.count("<") > name.count(">")
        else:
            is_open = piece.count("{") > piece.count("}") or slashes % 2 == 1
    return [piece.strip(" \t\r\n\ufeff\xa0") for piece in pieces]
