"""Turn copies of stacks into return addresses, with the programs' .eh_frame sections."""

from collections.abc import Callable
from typing import final

@final
class Unwinder:
    """Unwinds the stack copies in a perf.data file. C code uses it through include/unwinding.h."""

    def __new__(cls, machine: int, locate: Callable[[int, int], tuple[bytes, int, int] | None]) -> Unwinder:
        """`machine` is ELF's number for x86-64 or arm64.

        `locate(pid, address)` returns the .eh_frame section of the file that is mapped there, the section's
        address, and `address` itself. Both addresses are as the linker gave them. For one file, the section
        must always be the same object.
        """
    def forget(self, pid: int, /) -> None:
        """Say that a process's mappings have changed."""
    def unwind(
        self, pid: int, registers: tuple[int, int, int, int], address: int, copy: bytes, /
    ) -> tuple[bytes, bool]:
        """Unwind a copy that was at `address`. The registers are ip, sp, fp and lr.

        Returns 64-bit addresses, innermost first, and whether they reach the outermost frame.
        """

@final
class Builder:
    """Makes the words of a `callchain`. C code uses it through include/stack_builder.h."""

    def __new__(
        cls,
        machine: int,
        refresh: Callable[[], int],
        place: Callable[
            [int, int, int, bool, bool], tuple[int, int, bool, tuple[bytes, int, int, int, bool]]
        ],
        python_word: Callable[[int, int], int],
    ) -> Builder:
        """The builder calls the three functions when it needs something that it has not cached.

        `refresh()` reads the changes of mappings, and returns the time up to which they are known.
        `place(pid, address, time, is_return, unwinds)` returns the times between which its answer is valid,
        whether code is mapped there, and a `stacks.unwind_data.CodePlace`.
        `python_word(code, instruction)` returns the word that stands for a Python frame.
        """
    def forget(self, pid: int, /) -> None:
        """Drop what is cached for a process, because its mappings have changed."""
    def counts(self) -> tuple[int, int, int]:
        """How many stacks were built, how many of them are cut, and how many are broken."""
    def python_not_read(self) -> int:
        """How many stacks were running Python code, on events for which no Python frames are read."""
