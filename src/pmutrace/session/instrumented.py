"""Tell whether a command was built with -finstrument-functions."""

from __future__ import annotations

import os

from pmutrace.symbols.targets import Target

_HOOK = b"__cyg_profile_func_enter\0"
_NAMES_END = 16 << 20  # The names that a file imports are near its beginning.


def is_instrumented(program: str) -> bool:
    """Whether the program, or a library that it loads at its start, calls the compiler's hook.

    The C library and a few others only define or mention the hook, so they are skipped.
    """
    for path, _ in Target(program=program).files:
        if not os.path.basename(path).startswith(("libc.so", "libc-", "libpython", "liblttng-ust")):
            try:
                with open(path, "rb") as file:
                    head = file.read(_NAMES_END)
            except OSError:
                continue
            if head.startswith(b"\x7fELF") and _HOOK in head:
                return True
    return False
