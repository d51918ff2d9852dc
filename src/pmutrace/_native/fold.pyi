"""Turn one CTF trace's cumulative counters into sums."""

from array import array
from collections.abc import Callable
from typing import Any, TypeAlias

from pmutrace._native.decode import Cursor

_Numbers: TypeAlias = tuple[int, ...]
_Cell: TypeAlias = tuple[
    int,  # total
    int,  # self
    bytes,  # each per-call value with how often it occurred, as pairs of u64
    int,  # what `caused` adds to the total
]
RawRow: TypeAlias = tuple[
    int,  # the kind
    int,  # the key's format; see native/fold/sums.h
    bytes,  # the key
    int,  # calls
    int,  # a mask of the measures that were read
    _Numbers,  # for each reason, a mask of the measures that it makes inexact
    list[_Cell],  # by measure
    _Numbers,  # such masks for the work in other tasks and threads
    int,  # a bit for each reason that applies to that work for all measures
    _Numbers,  # the waits and then the time in doubt, or nothing if they are not known
]
RawNode: TypeAlias = tuple[
    int,  # the parent: 0 is the root, and 1 is the first node in the list
    int,  # the row
    int,  # a mask of the inexact measures
    _Numbers,  # self counts, by measure
    int,  # calls or samples
]
# The members of `analysis.folded.FoldedThread`.
_Thread: TypeAlias = tuple[int, int, bytes, int, int, int, _Numbers, _Numbers, _Numbers, int, _Numbers, bytes]
RawSlices: TypeAlias = tuple[
    int,  # how many slices there are
    int,  # how many were dropped
    str,  # the names of the fixed columns
    list[Any],  # each column as a buffer, or None if it is all zero
    Any,  # the bytes of the texts
    Any,  # their offsets
]
RawFunction: TypeAlias = tuple[
    bytes,  # the file
    int,  # whether the row also has a function of another file
    int,  # the index of its name in the slices' texts, or -1
    int,  # the events of calls that are in its total
    int,  # those in its self count that open a frame
    int,  # those in its self count that close one
]
RawFunctions: TypeAlias = tuple[
    list[RawFunction],  # for each row
    int,  # the width of a bin in ns
    bytes,  # two histograms in u64: of the time before an event that opens a frame, and one that closes it
]
_WantedSlices: TypeAlias = tuple[
    int,  # a mask of kinds
    int,  # how many of the longest to keep, or 0 for all
    int,  # how many of the costliest to keep
    bool,  # whether self counts are wanted
    int,  # how many columns the fields need
    tuple[tuple[tuple[int, int, int], ...], ...],  # for each step, each field's slot, column and form
]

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
    list[_Thread],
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
    """Returns the members of `analysis.folded.Folded`.

    `windows` are the times in which events were lost. `buckets` limits the size of the timeline's tables.
    `late` gives the ends of spans that have the field which rows are grouped by. Sums start at `begin`.
    `changes` has each thread's id with its changes of state from the kernel's fold, and turns waits on.
    `listener` is a capsule, which native/include/fold_listener.h describes.
    The fold does not check that the steps' slots hold values of the right kinds.
    """

def coarsen(intervals: array[int], measures: int, most: int, /) -> bytes:
    """Join neighbours in one of the timeline's tables, until at most `most` are left or no more can join."""

def percentiles(pairs: bytes, low: int, high: int, /) -> tuple[int, int]:
    """Two percentiles of a cell's per-call values."""
