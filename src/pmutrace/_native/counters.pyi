"""The read path of a thread's own counters. include/counters.h has it for other extensions."""

from collections.abc import Callable
from typing import Any, Self

READ_DONE: int
READ_LOST_PMU: int

# How a counter can be had without a system call: see `enum way`.
WAY_READ: int
WAY_RING: int
WAY_CLOCK: int
WAY_STILL: int
WAY_DIRECT: int
WAY_SWITCHES: int

def set_aside(fd: int, /) -> int:
    """Keep a descriptor from using up the program's own: move it past the soft limit once that nears.

    If it can neither move nor stay, it is closed and EMFILE is raised.
    """

class Reader:
    """Groups of counters on the thread that makes it, summed into `slots` values."""

    slots: int
    system_reads: int  # How many times it has called read().

    def __init__(self, slots: int, for_blocks: bool = False) -> None:
        """With `for_blocks`, it keeps times, and a Meter decides when to map software counters."""

    def watch_switches(self, fd: int, /) -> None:
        """Map a ring of the thread's switches, ahead of the groups that need it. The caller closes `fd`."""

    def add_group(self, members: list[tuple[int, int, int]], /) -> bool:
        """Take over a disabled group's (descriptor, slot, way), leader first. Tells whether it got mapped."""

    def read(self) -> tuple[int | None, ...]: ...
    def close(self) -> None: ...

class Ring:
    """An event's records, in pages that overwrite themselves. The mapping keeps the event open."""

    def __init__(self, fd: int, pages: int) -> None: ...
    def head(self) -> int:
        """How many bytes were ever written."""

    def data(self) -> bytes: ...

class Meter:
    """What a finished reader's counters gain over nested blocks, on the thread that makes it."""

    owner: Any

    def __init__(
        self, reader: Reader, owner: object, extra: Callable[[], tuple[int, int]] | None = None
    ) -> None:
        """`extra` gives two more counts. Neither it nor `owner` may refer back to the meter."""

    def is_here(self) -> bool:
        """Whether this is still its thread and its process, and its reader is open."""

    def gain(self) -> list[int] | None:
        """The last block's, or so far the open block's.

        That is the time and `extra`'s two, then for each group a READ_ outcome, the times enabled and
        running, and its values.
        """

    def set_gain(self, gain: list[int], /) -> None: ...

class Block:
    """Starts and stops the meter that a subclass's ``_meter_here(entering)`` gives."""

    _last_meter: Meter | None

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
