"""The read path of a thread's own counters. include/counters.h has it for other extensions."""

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
