"""Turn perf's records into packets of our own layout, in time order."""

from typing import Protocol, final

from pmutrace._native.unwind import Unwinder

class Owner(Protocol):
    def new_stream(self) -> int:
        """A descriptor to write one more stream to."""
    def follow(self, kind: int, misc: int, time: int, body: bytes, /) -> None:
        """Take a record that changes mappings."""
    def describe(
        self, attr: int, members: list[int], shows_cpu: int, /
    ) -> tuple[tuple[tuple[int, int, int, int], ...], bool, Unwinder | None, tuple[int, int, int, int]]:
        """Settle an attr's class: its tracepoint's fields, whether it has a stack, and how to unwind that."""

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
        """Take records up to one that is incomplete, impossible or the perf tool's own. Returns its place."""
    def finish(self, owner: Owner, /) -> tuple[int, bytes, int, int, int, int, int, int, int]:
        """Write all that waits. Returns the members of `conversion.Outcome`."""
