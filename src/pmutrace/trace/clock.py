"""The clock that all the traces of one session share."""

from __future__ import annotations

import time

from pmutrace.tuples import NamedTuple


class Clock(NamedTuple):
    """CLOCK_MONOTONIC of one boot, as it is outside any time namespace."""

    uuid: str
    offset: int  # from the epoch to the clock's zero, in ns


def measure() -> Clock:
    """Read the wall clock between two monotonic readings, and use the try where these are closest."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        boot_id = file.read().strip()
    tries = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(5)]
    before, wall, after = min(tries, key=lambda reads: reads[2] - reads[0])
    return Clock(boot_id, wall - (before + after) // 2 + namespace_offset())


def now() -> int:
    return time.monotonic_ns() - namespace_offset()


def namespace_offset() -> int:
    try:
        with open("/proc/self/timens_offsets") as file:
            _, seconds, nanoseconds = file.readline().split()
    except FileNotFoundError:  # This kernel has no time namespaces.
        return 0
    return int(seconds) * 10**9 + int(nanoseconds)
