"""Keep a user-space probe from crashing the program, or warn that it might."""

from __future__ import annotations

import os
import re
import subprocess

from pmutrace.errors import Error
from pmutrace.symbols import elf

# A return probe would break these functions. They have no return address where the kernel expects one, or
# they return twice, or they read their own return address.
_NO_RETURN_PROBE = re.compile(
    r"_start|_dl_start_user|_dl_runtime_\w+|__restore_rt|_*(sig)?setjmp|_*(get|set|swap)context|__start_context"
    r"|_*(libc_)?vfork|_*clone3?|dlm?open|dlv?sym|_Unwind_\w+|__cxa_(re)?throw|(jump|ontop)_fcontext"
)
_SWITCHES = {"swapcontext", "setcontext", "jump_fcontext"}
_UNWINDS = {"__cxa_throw", "__gxx_personality_v0", "_Unwind_Resume", "_Unwind_RaiseException", "pthread_exit"}


def can_probe_return(function: str) -> bool:
    return not _NO_RETURN_PROBE.fullmatch(function)


def check_returns(file: elf.Elf, place: str, defined: set[str], warnings: list[str]) -> None:
    if file.has_section(".go.buildinfo"):
        raise Error(f"{place} is a Go program, which a return probe would crash: probe only the entry")
    # The C library defines all of these, whether or not the program uses them.
    is_c_library = "gnu_get_libc_version" in defined and bool(file.imports())
    used = file.imports() | (set() if is_c_library else defined)
    for names, verb in ((_SWITCHES, "switches"), (_UNWINDS, "unwinds")):
        if found := sorted(used & names):
            warnings.append(
                f"{place} {verb} stacks ({found[0]}): a return probe can crash it if that happens inside the "
                "probed function; probe only the entry to be safe"
            )


def check_boundary(path: str, what: str, start: int | None, address: int, warnings: list[str]) -> None:
    """Check that `address` begins an instruction, since a probe anywhere else would corrupt one.

    `start` is the address of the function that holds it.
    """
    if os.uname().machine == "aarch64":
        is_boundary = address % 4 == 0
    elif start is not None and (addresses := _instructions(path, start, address + 16)):
        is_boundary = address in addresses
    else:
        cause = "it is in no known function" if start is None else "objdump is needed for that"
        warnings.append(
            f"{what} is not checked to begin an instruction ({cause}); if not, the program breaks"
        )
        return
    if not is_boundary:
        raise Error(f"{what} is inside an instruction: see where they begin with 'objdump -d'")


def _instructions(path: str, start: int, end: int) -> set[int]:
    command = ["objdump", "-dz", "--no-show-raw-insn", f"--start-address={start}", f"--stop-address={end}"]
    try:
        listing = subprocess.run([*command, path], stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return set()
    return {int(address, 16) for address in re.findall(rb"(?m)^ *([0-9a-f]+):\t", listing)}
