"""Move events from rings into CTF streams."""

from collections.abc import Callable

from pmutrace._native.unwind import Builder

class Stream:
    """One CPU's ring, and the file that it is drained into. It owns neither descriptor.

    With a `ring_fd` of -1 it has no ring, and gets its records through `feed`.
    """

    limit: int  # The largest size of this file, in bytes. At 0, events are dropped and counted.
    namespace_offset: int  # This process's CLOCK_MONOTONIC minus the trace's clock.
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
        """Continue in an empty file. The previous file must still be open."""

    def cut(self) -> None:
        """End the file, with the count of all its losses. The next file counts losses from 0 again."""

    def feed(self, records: bytes | bytearray, offset: int, /) -> int:
        """Take packed records from `offset` on, until the end or a full file. Returns the offset reached."""

    def finish(self, time: int, lost: int, /) -> None:
        """End the stream at `time`. `lost` is the number of events that the ring has lost in all."""

    def join_stacks(self, builder: Builder, capturer: object, /) -> None:
        """Give each event its stack, as kernel/event_stacks.py captures it. Draining then takes the GIL."""

    def tell_loss(self, lost: int, /) -> None:
        """Write into the file how many events the ring has lost, in case this process is killed."""

    def watch_loss(self, map_fd: int, offset: int, /) -> None:
        """Make `drain` call `tell_loss` with the 64-bit count at this offset in a BPF array."""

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
