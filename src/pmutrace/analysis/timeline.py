"""Join the lanes of a trace's parts into one timeline."""

from __future__ import annotations

from array import array

from pmutrace.analysis.rows import RUNNING, TIME, WAITING
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

EVENTS, INEXACT = "(events)", "(inexact)"
EXTRA_SERIES = (RUNNING, WAITING, EVENTS, INEXACT)  # as in native/fold/fold.h
OTHER_THREADS = ("thread", -1)
_MAX_THREADS = 200


class Lane(NamedTuple):
    kind: str  # "thread" or "cpu"
    name: str
    series: dict[str, array[float]]  # the amount in each bucket


class Timeline(NamedTuple):
    host: str
    start: int  # ns since the epoch
    width: int  # of a bucket, in ns
    length: int
    lanes: list[Lane]


class Piece(NamedTuple):
    """One lane of one part. Its buckets begin at multiples of ``2**shift`` ns."""

    key: tuple[str, int]
    first: int
    last: int
    shift: int
    series: dict[str, array[float]]


def split(amounts: bytes, measures: Sequence[str]) -> dict[str, array[float]]:
    """The series of one of the fold's lanes that are not all zero."""
    names, numbers = [*measures, *EXTRA_SERIES], array("d", amounts)
    columns = {name: numbers[index :: len(names)] for index, name in enumerate(names)}
    return {name: column for name, column in columns.items() if any(column)}


def join(host: str, pieces: Sequence[Piece], names: Mapping[int, str], buckets: int) -> Timeline:
    first, last = min(piece.first for piece in pieces), max(piece.last for piece in pieces)
    shift = max(piece.shift for piece in pieces)
    while (last >> shift) - (first >> shift) >= buckets:
        shift += 1
    length = (last >> shift) - (first >> shift) + 1
    kept = _busiest(pieces)
    lanes: dict[tuple[str, int], dict[str, array[float]]] = {}
    covered: dict[tuple[tuple[str, int], str], int] = {}
    for piece in sorted(pieces, key=lambda piece: piece.first):
        key = piece.key if piece.key in kept else OTHER_THREADS
        for name, amounts in piece.series.items():
            widened = [0.0] * length
            for bucket, amount in enumerate(amounts, piece.first >> piece.shift):
                widened[(bucket >> shift - piece.shift) - (first >> shift)] += amount
            if (before := lanes.setdefault(key, {}).get(name)) is not None:
                # Channels that ran at the same time saw the same work.
                is_same = key != OTHER_THREADS and name != EVENTS and piece.first < covered[key, name]
                widened = list(map(max if is_same else float.__add__, before, widened))
            lanes[key][name] = array("d", widened)
            covered[key, name] = max(covered.get((key, name), piece.last), piece.last)
    order = sorted(lanes, key=lambda key: (key == OTHER_THREADS, key))
    named = [Lane(key[0], _name(key, names), lanes[key]) for key in order]
    return Timeline(host, first >> shift << shift, 1 << shift, length, named)


def _busiest(pieces: Sequence[Piece]) -> set[tuple[str, int]]:
    work: dict[tuple[str, int], float] = {}
    for piece in pieces:
        amount = sum(sum(piece.series.get(name, ())) for name in (RUNNING, TIME, EVENTS))
        work[piece.key] = work.get(piece.key, 0) + amount
    threads = sorted((key for key in work if key[0] == "thread"), key=lambda key: -work[key])
    return set(work) - set(threads[_MAX_THREADS:])


def _name(key: tuple[str, int], names: Mapping[int, str]) -> str:
    kind, number = key
    if kind == "cpu":
        return f"CPU {number}"
    return "other threads" if key == OTHER_THREADS else names.get(number, str(number))
