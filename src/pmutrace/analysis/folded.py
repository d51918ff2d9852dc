"""Names for the members of what the C fold returns."""

from __future__ import annotations

from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from pmutrace._native.fold import RawFunctions, RawNode, RawRow, RawSlices


class FoldedThread(NamedTuple):
    tid: int  # -1 if it is unknown, and likewise `pid`
    pid: int
    name: bytes
    events: int
    switches: int
    counted: int  # a mask of the measures that were read
    marks: tuple[int, ...]  # for each reason, a mask of the measures that it makes inexact
    sums: tuple[int, ...]  # by measure
    states: tuple[int, ...]  # the ns in each of rows.STATES
    lane: int  # on the timeline, or 0
    outside: tuple[int, ...]  # by measure, what it counted in no span or call
    changes: bytes  # its changes of state, as pairs of i64; see native/fold/waits.h


class Folded(NamedTuple):
    rows: list[RawRow]
    nodes: list[RawNode]
    threads: list[FoldedThread]  # the newest first
    cpus: list[tuple[int, int]]  # the number and the lane of each
    intervals: tuple[bytes, bytes, bytes]  # the tables of timeline.py
    first: int
    last: int
    events: int
    unmatched: int  # ends of spans whose beginning is not in the trace
    threadless: int  # events of an unknown thread
    tree_cuts: int  # a bit for each limit of the call tree that was reached
    slices: RawSlices | None
    functions: RawFunctions
