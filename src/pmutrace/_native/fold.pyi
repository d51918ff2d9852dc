"""Turn one CTF trace's cumulative counters into sums."""

from array import array
from collections.abc import Callable
from typing import Any, TypeAlias

from pmutrace._native.decode import Cursor

_Numbers: TypeAlias = tuple[int, ...]
# Total, self, each per-call value with its count as pairs of u64, and what was caused beyond the total.
_Cell: TypeAlias = tuple[int, int, bytes, int]
# Kind, the key's format, key, calls, mask of counted measures, a mask for each reason for doubt, cells, the
# same masks for what was caused, what that may lack, and the waits if they are known.
RawRow: TypeAlias = tuple[int, int, bytes, int, int, _Numbers, list[_Cell], _Numbers, int, _Numbers]
# Parent (0 is the root, 1 the first node), row, mask of inexact measures, self counts, calls or samples.
RawNode: TypeAlias = tuple[int, int, int, _Numbers, int]
# Tid, pid, name, events, switches, counted, doubts, sums, time in each state, lane, sums outside any
# frame, and changes of state as pairs of i64.
RawThread: TypeAlias = tuple[
    int, int, bytes, int, int, int, _Numbers, _Numbers, _Numbers, int, _Numbers, bytes
]
# The number of slices, of dropped ones, the longest that a dropped one lasted, the fixed columns' names, the
# columns, and the texts' bytes and offsets. A column is a buffer, or None if it is all zero.
RawSlices: TypeAlias = tuple[int, int, int, str, list[Any], Any, Any]
# For each row: its file, whether it has a function of another file too, its name's place in the slices' texts
# or -1, the events of calls in its total, and those in its self that open and that close a frame. Then the ns
# of each step of two histograms of the time before such events, and their counts as u64.
RawFunctions: TypeAlias = tuple[list[tuple[bytes, int, int, int, int, int]], int, bytes]
# A mask of kinds, how many of the longest to keep or 0, and of the costliest, whether self counts are wanted,
# the number of fields' columns, and for each step its fields' slots, columns and forms.
_WantedSlices: TypeAlias = tuple[int, int, int, bool, int, tuple[tuple[tuple[int, int, int], ...], ...]]

def fold(
    cursor: Cursor,
    steps: tuple[tuple[object, ...], ...],
    first_class: int,
    measures: int,
    grouping: int,
    is_per_cpu: bool,
    has_switches: bool,
    follows_tasks: bool,
    is_foreign: bool,
    windows: tuple[tuple[int, int], ...],
    tree: bool,
    buckets: int,
    symbol: Callable[[int, int, int, bool], tuple[tuple[tuple[bytes, int], ...], int, int]] | None,
    progress: Callable[[int], object],
    slices: _WantedSlices | None = None,
    late: Cursor | None = None,
    begin: int = ...,
    changes: tuple[tuple[int, bytes], ...] | None = None,
    listener: object = ...,
) -> tuple[
    list[RawRow],
    list[RawNode],
    list[RawThread],
    list[tuple[int, int]],
    tuple[bytes, bytes, bytes],
    int,
    int,
    int,
    int,
    int,
    int,
    RawSlices | None,
    RawFunctions,
]:
    """The members of `analysis.part.Folded`. `buckets` bounds each of the timeline's tables.

    `late` gives the ends of spans that have the field which rows are grouped by. Sums start at `begin`.
    `changes` has each thread's id with its changes of state from the kernel's fold, and turns waits on.
    `listener` is a capsule, which native/include/fold_listener.h describes.
    The steps' slots are trusted to hold values of the right kinds.
    """

def coarsen(stretches: array[int], measures: int, most: int, /) -> bytes:
    """One of the timeline's tables, with neighbours joined until at most so many are left, if that can be."""

def percentiles(pairs: bytes, low: int, high: int, /) -> tuple[int, int]:
    """For two percents, the least values that so many of a cell's calls stay within."""
