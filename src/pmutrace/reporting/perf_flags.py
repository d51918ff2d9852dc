"""The names that `perf trace` prints for the flags and other constants in the arguments of system calls.

The values are those of this machine. Where Python lacks one, it is the same on x86-64 and arm64.
"""

from __future__ import annotations

import mmap
import os
import signal
from collections.abc import Callable, Mapping
from functools import partial

_FIRST_REAL_TIME_SIGNAL = 32


def _constants(module: object, prefix: str, names: str) -> dict[str, int]:
    return {name: getattr(module, prefix + name) for name in names.split()}


# In perf's order. O_TMPFILE includes O_DIRECTORY, which perf prints too. O_SYNC includes O_DSYNC.
_OPEN = {
    **_constants(os, "O_", "RDWR APPEND ASYNC CLOEXEC CREAT DIRECT DIRECTORY EXCL NOFOLLOW"),
    "TMPFILE": os.O_TMPFILE & ~os.O_DIRECTORY,
    **_constants(os, "O_", "NOATIME NOCTTY NONBLOCK PATH SYNC DSYNC TRUNC WRONLY"),
}
_PROTECTION = _constants(mmap, "PROT_", "READ WRITE EXEC")
_MAP = {
    **_constants(mmap, "MAP_", "SHARED PRIVATE ANONYMOUS DENYWRITE EXECUTABLE POPULATE STACK"),
    "FIXED": 0x10,
    "GROWSDOWN": 0x100,
    "LOCKED": 0x2000,
    "NORESERVE": 0x4000,
    "NONBLOCK": 0x10000,
    "HUGETLB": 0x40000,
    "SYNC": 0x80000,
    "FIXED_NOREPLACE": 0x100000,
}
_ACCESS = {"R": os.R_OK, "W": os.W_OK, "X": os.X_OK}
_WHENCE = {value: name for name, value in _constants(os, "SEEK_", "SET CUR END DATA HOLE").items()}
_ADVICE = {value: name for name, value in vars(mmap).items() if name.startswith("MADV_")}
_SIGNALS = {int(s): s.name.removeprefix("SIG") for s in signal.Signals if s < _FIRST_REAL_TIME_SIGNAL}


def _bits(names: Mapping[str, int], zero: str, value: int, separator: str = "|") -> str:
    """The names of the bits that are set, and then the bits that have no name, as a number."""
    found = []
    for name, bits in names.items():
        if value & bits == bits:
            found.append(name)
            value &= ~bits
    parts = [separator.join(found), f"{value:#x}" if value else ""]
    return "|".join(part for part in parts if part) or zero


def _open_flags(value: int) -> str:
    text = _bits(_OPEN, "RDONLY", value)
    return f"RDONLY|{text}" if value and not value & os.O_ACCMODE else text


def _choice(names: Mapping[int, str], value: int) -> str:
    return names.get(value, str(value))


# Each row has some calls, the name of their argument, and the function that prints it.
_ROWS: tuple[tuple[str, str, Callable[[int], str]], ...] = (
    ("open openat open_by_handle_at", "flags", _open_flags),
    ("pipe2 dup3", "flags", partial(_bits, _OPEN, "0")),
    ("mmap mprotect pkey_mprotect", "prot", partial(_bits, _PROTECTION, "NONE")),
    ("mmap", "flags", partial(_bits, dict(sorted(_MAP.items(), key=lambda item: item[1])), "0")),
    ("madvise", "behavior", partial(_choice, _ADVICE)),
    ("access faccessat faccessat2", "mode", partial(_bits, _ACCESS, "F", separator="")),
    ("lseek", "whence", partial(_choice, _WHENCE)),
    ("kill tkill tgkill pidfd_send_signal", "sig", partial(_choice, _SIGNALS)),
    ("rt_sigaction rt_sigqueueinfo rt_tgsigqueueinfo", "sig", partial(_choice, _SIGNALS)),
)
NAMERS = {(call, argument): namer for calls, argument, namer in _ROWS for call in calls.split()}
