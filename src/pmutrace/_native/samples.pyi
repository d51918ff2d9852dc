"""Turn the samples in a perf ring into trace events."""

from collections.abc import Callable, Mapping
from mmap import mmap
from typing import Any

def take(ring: mmap, /) -> bytes:
    """Move all the records out of a mapped perf ring."""

def convert(
    records: bytes,
    lost: int,
    plans: dict[int, Any],
    names: Mapping[int, list[tuple[int, bytes]]],
    readings: dict[tuple[int, int], bytes],
    hits: dict[tuple[int, int], tuple[int, int]],
    note: Callable[[int, int, int], None],
    host_ids: mmap | bytes = b"",
    /,
) -> tuple[bytes, int, int]:
    """Events for `drain.Stream.feed`, the ring's loss so far, and how often sampling was throttled.

    `plans` is keyed by the kernel's event ids. `readings` keeps each (tid, id)'s last counter values.
    `note(pid, address, time)` is called unless `hits[pid, address]` is a range that holds the time.
    `host_ids` is a table of 32-bit ids, to write in place of those that the samples have.
    """
