"""Bring into the page cache the symbol tables of the interpreters that a command is likely to start.

BPF can read only pages that a process has mapped. A program never touches most of its own symbol table. But
at a page fault the kernel also maps the neighbouring pages, if they are in the page cache.
"""

from __future__ import annotations

import os
import shutil

_TABLES_SIZE = 256 << 10  # The tables are at the start of the file.
_LONGEST_SHEBANG = 256


def warm(program: str) -> None:
    head = _read_head(program)[:_LONGEST_SHEBANG]
    named = os.fsdecode(head[2:].partition(b"\n")[0]).split() if head.startswith(b"#!") else []
    for name in (*named, "python3", "python"):
        if "\0" not in name and (path := shutil.which(name)):
            _read_head(path)


def _read_head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(_TABLES_SIZE)
    except OSError:
        return b""
