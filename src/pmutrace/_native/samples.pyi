"""Turn the samples in a perf ring into trace events."""

from array import array
from collections.abc import Mapping
from mmap import mmap
from typing import Any, final

from pmutrace._native.unwind import Builder

@final
class Pauser:
    """Pauses threads at their samples, and keeps their stacks for `convert`. It is not thread-safe."""

    def __new__(cls, clock_offset: int, /) -> Pauser:
        """`clock_offset` is this process's CLOCK_MONOTONIC minus the samples' clock."""
    def follow(
        self,
        pid: int,
        tid: int,
        address: int,
        code_type: int,
        minor: int,
        offsets: object,
        events: array[int],
        breakpoint_count: int,
        /,
    ) -> None:
        """Attach to a thread, and enable its events, which must send it SIGURG. Raises OSError.

        The last `breakpoint_count` events are breakpoints on the exec functions. At those, we detach.
        """
    def has_denied_privilege(self) -> bool:
        """Whether a set-user-id program was started under ptrace."""
    def has_ended(self, tid: int, /) -> bool:
        """Whether the thread has ended, has called exec, no longer pauses, or was released."""
    def release(self, tid: int, /) -> None:
        """Disable the thread's events and detach from it. Its samples can still be converted."""
    def forget(self, tid: int, /) -> None:
        """Release the thread and drop what is known of it. Its events may then be closed."""
    def take_codes(
        self, forgets: bool, /
    ) -> list[tuple[int, tuple[bytes, int], tuple[bytes, int], int, bytes]]:
        """The new code objects: id, name and file with their character sizes, first line, line table.

        With `forgets`, each code object is reported again the next time that it is seen.
        """

def take(ring: mmap, /) -> bytes:
    """Move all the records out of a mapped perf ring."""

def compile_filter(tree: tuple[Any, ...], /) -> object:
    """A filter for a plan, from the tree that sampling/filters.py makes."""

def convert(
    ring: mmap,
    cpu: int,
    lost: int,
    plans: dict[int, Any],
    names: Mapping[int, list[tuple[int, bytes]]],
    readings: dict[tuple[int, int], bytes],
    builder: Builder,
    host_ids: mmap | bytes,
    capturer: object,
    output: int,
    waiting: list[bytes],
    /,
) -> tuple[bytes, int, int, int]:
    """Read all the records in a ring.

    Returns the events for `drain.Stream.feed`, the number of samples that the ring has lost so far, how often
    sampling was throttled, and how many bytes the ring held.

    `plans` is keyed by the kernel's event ids. `readings` keeps the last counter values of each (tid, id).
    `host_ids` is a table of 32-bit ids, to write in place of those that the samples have.
    If `capturer` is not None, the records of the event with the id `output` come from BPF. `waiting` keeps
    the captures whose samples have not been read yet.
    """
