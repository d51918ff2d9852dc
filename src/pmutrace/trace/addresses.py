"""The raw addresses of a trace that stores no names, with what its processes had mapped."""

from __future__ import annotations

from pmutrace.tuples import NamedTuple

KERNEL_PID = -1


class Mapped(NamedTuple):
    time: int
    pid: int
    start: int
    end: int
    offset: int
    path: str
    inode: int = 0
    build_id: str = ""


class Began(NamedTuple):
    """A process got a copy of its parent's mappings. After an exec it has no parent, and no mappings."""

    time: int
    pid: int
    parent: int | None


class Addresses(NamedTuple):
    changes: list[Mapped | Began]  # in time order
    hits: bytes  # pid, address and time, as "qQq": each address at least once for each file that it lay in
    recorded: int  # when the recording had ended, in ns since the epoch
