"""Turn perf's records into packets of our own layout, in time order."""

from typing import Protocol, final

from pmutrace._native.unwind import Unwinder

class Owner(Protocol):
    def new_stream(self) -> int:
        """A descriptor to write one more stream to."""
    def follow(self, kind: int, misc: int, time: int, body: bytes, /) -> None:
        """Handle a record that changes a process's mappings."""
    def describe(
        self, attr: int, members: list[int], shows_cpu: int, /
    ) -> tuple[tuple[tuple[int, int, int, int], ...], bool, Unwinder | None, tuple[int, int, int, int]]:
        """Decide the event class of an attr, at its first sample.

        It returns the places of the tracepoint's fields, whether samples have a stack, the unwinder, and the
        numbers of the registers that the unwinder needs.
        """

@final
class Converter:
    def __new__(cls, is_swapped: bool) -> Converter: ...
    def add_attr(
        self,
        ids: bytes,
        sample_type: int,
        read_format: int,
        branch_type: int,
        user_registers: int,
        interrupt_registers: int,
        period: int,
        has_trailer: bool,
        counts_by_thread: bool,
        calls_are_branches: bool,
        /,
    ) -> None: ...
    def feed(self, owner: Owner, data: bytes, at: int, /) -> int:
        """Convert the records from offset `at` on, and return the offset where it stopped.

        It stops at a record that is incomplete or invalid, or that comes from the perf tool rather than from
        the kernel.
        """
    def finish(self, owner: Owner, /) -> tuple[int, bytes, int, int, int, int, int, int, int]:
        """Write the records that are still queued. Returns the members of `conversion.Outcome`."""
