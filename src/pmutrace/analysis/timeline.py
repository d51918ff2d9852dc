"""Join the timelines of a trace's parts into one.

An *interval* is what one *lane*, a thread or a CPU, counted between two times. native/fold/timeline.c makes
three tables of them: of all counts, of the scheduler's states, and of the self counts of each stack.
"""

from __future__ import annotations

from array import array

from pmutrace._native.fold import coarsen
from pmutrace.analysis.rows import ELAPSED, TIME
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Mapping, Sequence

    from pmutrace.analysis.slices import Slices

RATES, STATES, STACKS = TABLES = range(3)
# The 64-bit words of an interval. TAG is a state or a stack's number. INEXACT and COUNTED are masks of
# measures. From AMOUNTS on there is one word for each measure.
LANE, TAG, BEGIN, END, INEXACT, COUNTED, CALLS, AMOUNTS = range(8)
OTHER_THREADS, _IDLE = ("thread", -1), ("thread", 0)
_MAX_THREADS = 500
_FEW_PARTS, _FEW_INTERVALS = 8, 1000
_LAST_BIT = 63

_Key = tuple[str, int]  # "thread" and a tid, or "cpu" and its number
_Stack = tuple[int, str]  # the number of the caller's stack, and a name. The empty stack is 0.


class Lane(NamedTuple):
    kind: str  # "thread" or "cpu"
    number: int
    name: str


class Piece(NamedTuple):
    """What one part adds to a timeline."""

    first: int
    last: int
    measures: dict[str, int]  # the place of each among the amounts
    keys: dict[int, _Key]  # by lane
    stacks: list[_Stack]
    sampled: list[int]  # the numbers of the stacks that are samples'
    tables: Sequence[bytes]
    slices: list[Slices]
    lanes: dict[int, int]  # by the tid that the slices have


class Timeline:
    """The intervals of one host in one trace. Times are in ns since the epoch."""

    def __init__(self, trace: str, host: str, pieces: Sequence[Piece], names: Mapping[int, str]) -> None:
        self.trace, self.host = trace, host
        self.first, self.last = min(piece.first for piece in pieces), max(piece.last for piece in pieces)
        measures = dict.fromkeys([ELAPSED, TIME, *(m for piece in pieces for m in piece.measures)])
        self.measures = {measure: place for place, measure in enumerate(measures)}
        self._width = AMOUNTS + len(measures)
        keys: dict[_Key, int] = {OTHER_THREADS: 0}
        stacks: dict[_Stack, int] = {(-1, ""): 0}
        self._sampled: set[int] = set()
        converted = [self._convert(piece, keys, stacks) for piece in pieces]
        self.lanes = [Lane(*key, _name(key, names)) for key in keys]
        self.stacks = list(stacks)
        # Each part's slices, with a map from their thread ids to the lanes' ids. See namespaces.py.
        self.slices = [
            (slices, {tid: piece.keys[lane][1] for tid, lane in piece.lanes.items()})
            for piece in pieces
            for slices in piece.slices
        ]
        self.lines: Timeline | None = None  # the same samples, by line
        self.functions: dict[str, tuple[str, str]] = {}  # the place and the function of each of those lines
        self._tables = [array("Q") for _ in TABLES]
        for which, table in enumerate(self._tables):
            tables = [each[which] for each in converted]
            self._count_once(pieces, tables, self._sampled if which == STACKS else set())
            for each in tables:
                table += each

    @property
    def by_measure(self) -> list[dict[str, int]]:
        """The tables whose keys change when a counter gets another label."""
        return [self.measures, self.lines.measures] if self.lines else [self.measures]

    def column(self, table: int, word: int) -> array[int]:
        words = self._tables[table][word :: self._width]
        return array("q", words.tobytes()) if word in (BEGIN, END) else words

    def amounts(self, table: int, measure: str) -> array[int]:
        return self.column(table, AMOUNTS + self.measures[measure])

    def inexact(self, table: int, measure: str) -> list[int]:
        bit = min(self.measures[measure], _LAST_BIT)
        return [mask >> bit & 1 for mask in self.column(table, INEXACT)]

    def readings(self, measure: str) -> dict[int, tuple[int, int]]:
        """For each lane that read a measure, the times of its first reading and its last."""
        bit = 1 << min(self.measures[measure], _LAST_BIT)
        found: dict[int, tuple[int, int]] = {}
        columns = (self.column(RATES, word) for word in (LANE, COUNTED, BEGIN, END))
        for lane, counted, begin, end in zip(*columns, strict=True):
            if counted & bit:
                first, last = found.get(lane, (begin, end))
                found[lane] = min(first, begin), max(last, end)
        return found

    def forget_callers(self) -> None:
        """Keep only the table of stacks, and only their innermost frames."""
        stacks: dict[_Stack, int] = {self.stacks[0]: 0}
        tags = [0, *(stacks.setdefault((0, name), len(stacks)) for _, name in self.stacks[1:])]
        table = self._tables[STACKS]
        table[TAG :: self._width] = array("Q", map(tags.__getitem__, table[TAG :: self._width]))
        self.stacks, self._tables = list(stacks), [array("Q"), array("Q"), table]

    def shrink(self, most: int) -> None:
        """Leave about `most` intervals in each table. If need be, the least busy threads share a lane."""
        kept = _MAX_THREADS
        if len(self.lanes) <= kept and max(map(len, self._tables)) <= most * self._width:
            return
        while True:
            if len(self.lanes) > kept:
                self._keep_lanes(set(self._busiest()[kept:]))
            # Each pair of a lane and a tag needs at least one interval.
            pairs = max(len(set(self._keys(table))) for table in self._tables)
            if pairs <= most or not kept:
                break
            kept = min(kept, len(self.lanes)) // 2
        least = max(most, pairs)
        self._tables = [array("Q", coarsen(table, len(self.measures), least)) for table in self._tables]

    def _busiest(self) -> list[int]:
        """The threads' lanes, by their largest share of any count or of the time spent running."""
        counts = RATES if self._tables[RATES] else STACKS
        rates, states = self.column(counts, LANE), self.column(STATES, LANE)
        series = [
            list(zip(rates, self.amounts(counts, m), strict=True)) for m in self.measures if m != ELAPSED
        ]
        in_states = zip(states, self.column(STATES, TAG), self.amounts(STATES, TIME), strict=True)
        series.append([(lane, time) for lane, state, time in in_states if not state])
        shares = {at: 0.0 for at, lane in enumerate(self.lanes) if at and lane.kind == "thread"}
        for amounts in series:
            sums = [0] * len(self.lanes)
            for lane, amount in amounts:
                sums[lane] += amount
            whole = sum(sums) or 1
            shares = {lane: max(share, sums[lane] / whole) for lane, share in shares.items()}
        return sorted(shares, key=lambda lane: -shares[lane])

    def _keep_lanes(self, dropped: set[int]) -> None:
        kept = [at for at in range(len(self.lanes)) if at not in dropped]
        places = dict.fromkeys(dropped, 0) | {old: new for new, old in enumerate(kept)}
        for table in self._tables if dropped else ():
            table[LANE :: self._width] = array("Q", map(places.__getitem__, table[LANE :: self._width]))
        self.lanes = [self.lanes[at] for at in kept]

    def _convert(self, piece: Piece, keys: dict[_Key, int], stacks: dict[_Stack, int]) -> list[array[int]]:
        """A piece's tables with this timeline's lanes, stacks and measures."""
        idle = {lane for lane, key in piece.keys.items() if key == _IDLE}
        unused = idle - set(array("Q", piece.tables[STACKS])[LANE :: AMOUNTS + len(piece.measures)])
        lanes = {
            lane: keys.setdefault(key, len(keys)) for lane, key in piece.keys.items() if lane not in unused
        }
        tags = [0]
        for parent, name in piece.stacks:
            tags.append(stacks.setdefault((tags[parent], name), len(stacks)))
        self._sampled.update(map(tags.__getitem__, piece.sampled))
        places = [(place, self.measures[measure]) for measure, place in piece.measures.items()]
        width, converted = AMOUNTS + len(places), []
        for which, raw in enumerate(piece.tables):
            old = array("Q", raw)
            # A CPU's first events can turn out to have been its idle thread's.
            if which != STACKS and idle:
                rows = (old[at : at + width] for at in range(0, len(old), width) if old[at] not in idle)
                old = array("Q", b"".join(rows))
            masks = {
                mask: sum({1 << min(new, _LAST_BIT) for place, new in places if mask >> place & 1})
                for mask in {*old[INEXACT::width], *old[COUNTED::width]}
            }
            columns = {word: old[word::width] for word in (TAG, BEGIN, END, CALLS)}
            columns |= {AMOUNTS + new: old[AMOUNTS + place :: width] for place, new in places}
            columns[LANE] = array("Q", [lanes.get(lane, 0) for lane in old[LANE::width]])
            for word in (INEXACT, COUNTED):
                columns[word] = array("Q", map(masks.__getitem__, old[word::width]))
            if which == STACKS:
                columns[TAG] = array("Q", map(tags.__getitem__, columns[TAG]))
            converted.append(table := array("Q", [0]) * (len(old) // width * self._width))
            for word, column in columns.items():
                table[word :: self._width] = column
        return converted

    def _count_once(self, pieces: Sequence[Piece], tables: list[array[int]], sampled: set[int]) -> None:
        """Where channels recorded the same work, keep each count only in the one that saw most.

        Two channels never take the same sample, so the numbers of samples are kept in both.
        """
        pieces_by_lane: dict[int, list[int]] = {}
        for at, table in enumerate(tables):
            for lane in set(table[LANE :: self._width]) - {0}:
                pieces_by_lane.setdefault(lane, []).append(at)
        concurrent = {
            (a, b)
            for group in set(map(tuple, pieces_by_lane.values()))
            for a in group
            for b in group
            if a < b and pieces[a].first < pieces[b].last and pieces[b].first < pieces[a].last
        }
        for pair in sorted(concurrent):
            for word in range(CALLS, self._width):
                first, second = (self._sums(tables[at], word) for at in pair)
                shared = {
                    key for key in first.keys() & second.keys() if word != CALLS or key[1] not in sampled
                }
                lost = {key for key in shared if first[key] < second[key]}
                for at, keys in zip(pair, (lost, shared - lost), strict=True):
                    for row, key in enumerate(self._keys(tables[at]) if keys else ()):
                        if key in keys:
                            tables[at][row * self._width + word] = 0

    def _keys(self, table: array[int]) -> Iterator[tuple[int, int]]:
        return zip(table[LANE :: self._width], table[TAG :: self._width], strict=True)

    def _sums(self, table: array[int], word: int) -> dict[tuple[int, int], int]:
        sums: dict[tuple[int, int], int] = {}
        for key, amount in zip(self._keys(table), table[word :: self._width], strict=True):
            if amount:
                sums[key] = sums.get(key, 0) + amount
        return sums


def share(buckets: int, parts: int) -> int:
    """How many intervals each part may keep. Many parts get fewer each, as all are in memory at once."""
    return buckets if parts <= _FEW_PARTS or buckets < _FEW_INTERVALS else buckets // _FEW_PARTS


def _name(key: _Key, names: Mapping[int, str]) -> str:
    kind, number = key
    if kind == "cpu":
        return f"CPU {number}"
    return "other threads" if key == OTHER_THREADS else names.get(number, str(number))
