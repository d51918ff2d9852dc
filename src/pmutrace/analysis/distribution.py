"""Add up per-call values, which are kept as pairs of a value and how often it occurred."""

from __future__ import annotations

from array import array

_PAIR_SIZE = 16
_MAX_PAIRS = 4096  # Rounding leaves fewer distinct values than this.
_KEPT_BITS = 7  # as in native/fold/distribution.h


def _pairs(packed: bytes) -> list[tuple[int, int]]:
    numbers = array("Q", packed)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _rounded(value: int) -> int:
    dropped = value.bit_length() - _KEPT_BITS
    return value if dropped <= 0 else (value >> dropped << dropped) | 1 << (dropped - 1)


def merge(first: bytes, second: bytes) -> bytes:
    both = first + second
    if len(both) <= _MAX_PAIRS * _PAIR_SIZE:
        return both
    pairs = _pairs(both)
    is_varied = len(dict(pairs)) > _MAX_PAIRS // 2
    counts: dict[int, int] = {}
    for value, count in pairs:
        key = _rounded(value) if is_varied else value
        counts[key] = counts.get(key, 0) + count
    return array("Q", [number for pair in counts.items() for number in pair]).tobytes()
