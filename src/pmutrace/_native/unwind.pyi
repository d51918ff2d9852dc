"""Turn copies of stacks into return addresses, with the programs' .eh_frame sections."""

from collections.abc import Callable
from typing import final

@final
class Unwinder:
    """C code uses it through include/unwinding.h."""

    def __new__(cls, machine: int, locate: Callable[[int, int], tuple[bytes, int, int] | None]) -> Unwinder:
        """`machine` is ELF's number for x86-64 or arm64.

        `locate(pid, address)` gives the section of the file that is mapped there, always as the same object,
        with the section's address and the asked address as that file has them.
        """
    def forget(self, pid: int, /) -> None:
        """Say that a process's mappings have changed."""
    def unwind(
        self, pid: int, registers: tuple[int, int, int, int], address: int, copy: bytes, /
    ) -> tuple[bytes, bool]:
        """From ip, sp, fp and lr: 64-bit addresses, innermost first, and whether they reach the outermost."""
