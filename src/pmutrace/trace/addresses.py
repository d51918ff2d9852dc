"""The addresses and mappings of a trace that stores no function names, such as a perf.data file."""

from __future__ import annotations

from pmutrace.tuples import NamedTuple

KERNEL_PID = -1


class Mapped(NamedTuple):
    """A process mapped part of a file."""

    time: int
    pid: int
    start: int
    end: int
    offset: int
    path: str
    inode: int = 0
    build_id: str = ""


class Began(NamedTuple):
    """A process began, with a copy of its parent's mappings.

    An exec also counts as a beginning. Then `parent` is None, and the process has no mappings.
    """

    time: int
    pid: int
    parent: int | None


class Addresses(NamedTuple):
    changes: list[Mapped | Began]  # in time order
    # Records of pid, address and time, packed as "qQq". Each sampled address is there at least once for each
    # file that was mapped at it.
    hits: bytes
    recorded: int  # the end of the recording, in ns since the epoch
