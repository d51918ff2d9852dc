"""A thread's own counters, on the reader of native/core/counters."""

from collections.abc import Callable
from typing import Any, Self

READ_DONE: int
READ_LOST_PMU: int
READ_DISABLED: int  # By prctl(PR_TASK_PERF_EVENTS_DISABLE).
# The ways to read a counter: see `enum way`.
# How a counter can be had without a system call: see `enum way`.
WAY_READ: int
WAY_RING: int
WAY_CLOCK: int
WAY_STILL: int
WAY_DIRECT: int

ARM_USER_ACCESS: int

# See recipe.h.
RECIPE_HEADER_FORMAT: str
RECIPE_ENTRY_FORMAT: str
RECIPE_MAY_NARROW: int
RECIPE_MAY_LEAVE_GROUP: int
RECIPE_ALWAYS_ZERO: int

def mapped_reads_allowed() -> bool:
    """False if PMUTRACE_MAPPED_READS turns mapped reads off."""

def problem_text(outcome: int, /) -> str:
    """The status, the cause and the remedy for a READ_ outcome, as in "not-counted: cause; remedy"."""

class TraceCounters:
    """The counters that trace events carry, as the core opens them on this thread. They begin paused."""

    system_reads: int  # How many times it has called read().

    def __init__(self, recipe: bytes, may_map: bool, clock_offset: int = 0) -> None:
        """The recording's clock is this process's plus `clock_offset`, in ns."""

    def read(self) -> tuple[int | None, ...]: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def status(self, slot: int, /) -> tuple[str, bool, bool]:
        """The source or the cause, whether the slot is read, and whether in user mode only."""

    def take_news(self) -> bool: ...
    def should_reopen(self) -> bool: ...
    def close(self) -> None: ...

class Reader:
    """Groups of counters on the thread that makes it, summed into `slots` values."""

    slots: int
    system_reads: int  # How many times it has called read().

    def __init__(self, slots: int) -> None: ...
    def add_group(self, members: list[tuple[int, int, int]], /) -> None:
        """Start a disabled group of (descriptor, slot, way), leader first.

        It takes over the descriptors, unless it raises. A Meter decides when to map software counters.
        """

    def add_switches(self, slot: int, may_map: bool, /) -> bool:
        """Count context switches with no privilege. True means from records, and False from getrusage."""

    def read(self) -> tuple[int | None, ...]: ...
    def close(self) -> None: ...

class Ring:
    """An event's records, in pages that overwrite themselves. The mapping keeps the event open."""

    def __init__(self, fd: int, pages: int) -> None: ...
    def head(self) -> int:
        """How many bytes were ever written."""

    def data(self) -> bytes: ...

class Meter:
    """What a reader's counters count in nested blocks, on the thread that makes it. Add all groups first."""

    owner: Any

    def __init__(
        self, reader: Reader, owner: object, extra: Callable[[], tuple[int, int]] | None = None
    ) -> None:
        """`extra` gives two more counts. Neither it nor `owner` may refer back to the meter."""

    def is_here(self) -> bool:
        """Whether this is still its thread and its process, and its reader is open."""

    def gain(self) -> list[int] | None:
        """The counts of the last block, or those of the open block so far.

        The list has the elapsed time and the two counts of `extra`. Then for each group, it has a READ_
        outcome, the times enabled and running, and the values.
        """

    def set_gain(self, gain: list[int], /) -> None: ...

class Block:
    """Starts and stops the meter that a subclass's ``_meter_here(entering)`` gives."""

    _last_meter: Meter | None

    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def _set_hooks(self, on_enter: Callable[[], None], on_exit: Callable[[], None], /) -> None:
        """Call these just inside each block."""
