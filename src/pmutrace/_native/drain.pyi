from collections.abc import Callable

from pmutrace._native.unwind import Builder

class Stream:
    """One CPU's ring, and the file that it is drained into. It owns neither descriptor.

    With a `ring_fd` of -1 it has no ring, and is fed instead.
    """

    limit: int  # The most bytes for this file. At 0, events are dropped and counted.
    namespace_offset: int  # This process's CLOCK_MONOTONIC less the trace's clock.
    error: int  # The errno of a failed write, after which events are dropped and counted.
    @property
    def size(self) -> int: ...
    @property
    def written(self) -> int: ...
    @property
    def dropped(self) -> int: ...
    @property
    def stacks_lost(self) -> int: ...
    def __new__(cls, ring_fd: int, ring_size: int, cpu: int, time: int, /) -> Stream: ...
    def begin_file(self, fd: int, limit: int, /) -> None:
        """Go on in an empty file. The one before it must still be open."""

    def cut(self) -> None:
        """End the file with all its losses told. The next file begins a stream that has lost nothing."""

    def feed(self, records: bytes | bytearray, offset: int, /) -> int:
        """Take packed records from `offset` on. Returns the offset reached: short if the file is full."""

    def finish(self, time: int, lost: int, /) -> None:
        """Make the last packet reach to `time`, and tell of all that the ring has lost."""

    def join_stacks(self, builder: Builder, capturer: object, /) -> None:
        """The ring holds captures too, from kernel/event_stacks.py. It is then drained with the GIL."""

    def tell_loss(self, lost: int, /) -> None:
        """Put in the file all that the ring has lost so far, in case this process is killed."""

    def watch_loss(self, map_fd: int, offset: int, /) -> None:
        """Have `drain` do as `tell_loss` does, with the 64-bit count at this place in a BPF array."""

    def is_empty(self) -> bool: ...

def drain(
    streams: tuple[Stream, ...],
    renew: Callable[[int], None],
    stop_fd: int,
    update: Callable[[], None] | None = None,
    /,
) -> None:
    """Drain without the GIL until `stop_fd` is readable, or just once if it is -1.

    `renew` gets the index of a stream whose file is full. It must begin another, or set the limit to 0.
    `update` is called before each round, so at least ten times a second.
    """
