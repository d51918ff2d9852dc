"""Read the symbol tables of the interpreters that a command is likely to start.

BPF reads only pages that a process has mapped. A program never touches most of its own symbol table, but the
kernel maps it along with its neighbours if it is in the page cache.
"""

from __future__ import annotations

import os
import shutil

_TABLES_SIZE = 256 << 10  # They begin the file.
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
