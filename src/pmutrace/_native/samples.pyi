"""Turn the samples in a perf ring into trace events."""

from collections.abc import Mapping
from mmap import mmap
from typing import Any

from pmutrace._native.unwind import Builder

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
    /,
) -> tuple[bytes, int, int, int]:
    """Empty a ring. Gives events for `drain.Stream.feed`, the ring's loss so far, how often sampling was
    throttled, and how many bytes the ring held.

    `plans` is keyed by the kernel's event ids. `readings` keeps each (tid, id)'s last counter values.
    `host_ids` is a table of 32-bit ids, to write in place of those that the samples have.
    """
