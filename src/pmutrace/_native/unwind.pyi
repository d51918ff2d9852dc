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

@final
class Builder:
    """Makes the words of a `callchain`. C code uses it through include/stack_builder.h."""

    def __new__(
        cls,
        machine: int,
        refresh: Callable[[], int],
        place: Callable[[int, int, int, bool, bool], tuple[int, int, bool, tuple[bytes, int, int, int]]],
        python_word: Callable[[int, int], int],
    ) -> Builder:
        """`refresh()` reads the changes of mappings, and gives the time up to which they are known.

        `place(pid, address, time, is_return, unwinds)` gives the times between which its answer holds,
        whether code is mapped there, and what `Unwinder`'s `locate` gives, with the file's entry point.
        An empty section stands for none.
        `python_word(code, instruction)` gives a Python frame's word.
        """
    def forget(self, pid: int, /) -> None:
        """Say that some addresses of a process have another meaning now."""
    def counts(self) -> tuple[int, int, int]:
        """The stacks that were built, those that are cut, and those that are broken."""
