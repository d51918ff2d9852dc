"""Fold one CTF trace, a part of what a folder holds, into rows."""

from __future__ import annotations

import struct

from pmutrace._native.fold import fold
from pmutrace.analysis import functions, timeline
from pmutrace.analysis.plan import (
    BY_FIELD,
    CALL,
    ENTER,
    NO_SLOT,
    OTHER_FORMAT,
    REST_FORMAT,
    ROLL_UPS,
    SPAN_BEGIN,
    SPAN_END,
    TEXT_FORMAT,
    WAKE,
    Plan,
)
from pmutrace.analysis.rows import (
    ELAPSED,
    LOST,
    STATES,
    SWITCHES,
    TIME,
    TRACER,
    WAITS,
    Cell,
    Row,
    Site,
    Waits,
)
from pmutrace.analysis.slices import MAX_FIELD_COLUMNS, OWN_FIELDS, Layout, Slices, Wanted
from pmutrace.analysis.tree import Node
from pmutrace.analysis.window import Window
from pmutrace.errors import Error
from pmutrace.trace import vocabulary
from pmutrace.trace.fields import FLOAT
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from pmutrace._native.fold import RawFunctions, RawNode, RawRow, RawSlices, RawThread
    from pmutrace.analysis.sites import Sites
    from pmutrace.symbols.frame import Frame
    from pmutrace.trace.catalog import EventClass, Part
    from pmutrace.trace.model import Counter
    from pmutrace.trace.reader import Reader

_KINDS = ("span", "function", "syscall", "sample", "event")  # as in native/fold/fold.h
_OTHER = "(other)"
_TOO_DEEP, _TOO_WIDE = 1, 2
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


class Request(NamedTuple):
    by: str
    tree: bool
    buckets: int
    progress: Callable[[int], object]
    naming: Callable[[Frame], str] | None = None
    slices: Wanted | None = None
    window: Window = Window()
    by_frame: str = ""  # line, file or module
    changes: tuple[tuple[int, bytes], ...] | None = None  # of this part's threads, as waits.py gives them
    lacks_changes: bool = False


class Folded(NamedTuple):
    rows: list[RawRow]
    nodes: list[RawNode]
    threads: list[RawThread]
    cpus: list[tuple[int, int]]  # the number and the lane of each
    stretches: tuple[bytes, bytes, bytes]
    first: int
    last: int
    events: int
    unmatched: int  # ends of spans whose beginning is not in the trace
    threadless: int  # events of an unknown thread
    tree_cuts: int
    slices: RawSlices | None
    functions: RawFunctions


class PartSums:
    """What one part adds to a summary."""

    def __init__(
        self, trace: Reader, classes: Sequence[EventClass], streams: Sequence[int], request: Request
    ) -> None:
        self.index = classes[0].part
        self._part = part = trace.parts[self.index]
        self._by = request.by
        self._plan = plan = Plan(part, classes, request.by)
        self._layout = layout = Layout(request.slices, plan, classes) if request.slices else None
        self._sites = self._new_sites(trace, classes, streams, request)
        folded = self._fold(trace, classes, streams, request)
        pid = part.env.get("vpid", part.env.get("pid"))
        self._pid = pid if isinstance(pid, int) and not plan.is_per_cpu else None
        self.host = str(part.env.get("hostname", part.env.get("host", "")))
        self.first, self.last, self.events = folded.first, folded.last, folded.events
        self.counters: tuple[Counter, ...] = plan.counters
        self.sampled, self.stacked, self.is_per_cpu = plan.sampled, plan.stacked, plan.is_per_cpu
        self.threads = [self._thread(raw) for raw in reversed(folded.threads)]
        self._wait_doubts = LOST if request.lacks_changes else 0
        self.slices: list[Slices] = []
        if folded.slices and layout:
            self.slices.append(Slices(folded.slices, layout, self.host, self._pid, self._wait_doubts))
        self.folder, self.has_losses = part.folder, bool(trace.losses_in(streams))
        self.has_frames = any(step.action in (SPAN_BEGIN, CALL, ENTER) for step in plan.steps)
        self.outside = [] if plan.is_per_cpu or plan.sampled else self._outside(folded)
        self.changes: dict[int, list[bytes]] = {}
        for raw in folded.threads:
            if raw[11]:
                self.changes.setdefault(raw[0], []).append(raw[11])
        # Parts of one origin that ran at the same time are channels, which saw the same work.
        pids = frozenset(thread.pid for thread in self.threads)
        self.origin = (self.host, "kernel" if plan.is_per_cpu else pids - {None} or part.folder)

        self._unfinished = [(folded, request)]
        self.functions = (folded.rows, folded.functions)

    def finish(self, known: functions.Functions) -> None:
        """Make the rows. What a function is called depends on the trace's other parts."""
        (folded, request), plan = self._unfinished.pop(), self._plan
        places = functions.places(*self.functions)
        rows = [
            self._with_function(self._row(raw), place, facts, known)
            for raw, place, facts in zip(folded.rows, places, folded.functions[0], strict=True)
        ]
        self.tree = self._tree(folded.nodes, rows)
        self.pieces = [self._piece(folded, rows)] if request.buckets else []
        # A window, or the first pass for a field that is set late, can leave rows with nothing in them.
        rows = [row for row in rows if row.calls or not all(cell.is_blank for cell in row.cells.values())]
        # An event by itself says less than a span that has the same field, and they would count twice.
        has_frames = plan.grouping == BY_FIELD and any(row.kind != "event" for row in rows)
        self.rows = [row for row in rows if not (has_frames and row.kind == "event")]
        self.notes = self._notes(folded, request)
        self.lacks_threads = bool(folded.threadless and self.counters) and self._needs_threads()

    def _with_function(
        self,
        row: Row,
        place: functions.Place | None,
        facts: tuple[bytes, int, int, int, int, int],
        known: functions.Functions,
    ) -> Row:
        _, _, text, *events = facts
        time = row.cells.get(TIME)
        if known.costs and row.kind in ("span", "function") and time and time.total is not None:
            total, own = known.costs.of(*events)
            row.cells[TRACER] = Cell(min(total, time.total), min(own, time.own or 0))
        if place is None:
            return row
        name, file = known.name(place), known.file(place)
        for slices in self.slices if text >= 0 else ():
            slices.texts.renamed[text] = name
        site = Site("python", name, None, None if file == functions.UNKNOWN_FILE else file, place[2] or None)
        return row._replace(name=name, site=site)

    def _needs_threads(self) -> bool:
        """Whether a row lacks counts because some of a program's events do not say their thread."""
        if self._plan.is_per_cpu:
            return False
        steps = [step for step in self._plan.steps if step.tid == NO_SLOT]
        if self._by in ROLL_UPS:
            # A thread's own events hold all its counts, whatever it logged between them.
            return not self.threads or any(step.label != vocabulary.LOG_RECORD.encode() for step in steps)
        has_events = any(row.kind == "event" for row in self.rows)
        return has_events and (self._by == "name" or any(step.key != NO_SLOT for step in steps))

    def _fold(
        self, trace: Reader, classes: Sequence[EventClass], streams: Sequence[int], request: Request
    ) -> Folded:
        plan = self._plan
        late = [
            class_.index_
            for class_, step in zip(classes, plan.steps, strict=True)
            if step.action == SPAN_END and step.key >= class_.payload_start and self._by not in OWN_FIELDS
        ]
        cursor = trace.cursor(end=request.window.end, streams=streams)
        try:
            result = fold(
                cursor,
                plan.steps,
                first_class=classes[0].index_,
                measures=len(plan.measures),
                grouping=plan.grouping,
                is_per_cpu=plan.is_per_cpu,
                has_switches=plan.has_switches,
                follows_tasks=plan.follows_tasks,
                is_foreign=plan.is_foreign,
                windows=loss_windows(trace, self._part, plan, streams),
                tree=request.tree,
                buckets=timeline.share(request.buckets, len(trace.parts)),
                symbol=self._sites.lookup if self._sites else None,
                progress=request.progress,
                slices=self._layout.for_fold if self._layout else None,
                late=trace.cursor(late, streams=streams) if late else None,
                begin=_EARLIEST if request.window.begin is None else request.window.begin,
                changes=None if plan.is_per_cpu else request.changes,
            )
        except MemoryError:
            raise Error(
                f"{self._part.folder} has more threads, tasks or open spans than fit in a report's 2 GiB; "
                "read it with open_trace, or export it as Parquet"
            ) from None
        trace.finish(cursor)
        return Folded(*result)

    def _new_sites(
        self, trace: Reader, classes: Sequence[EventClass], streams: Sequence[int], request: Request
    ) -> Sites | None:
        if not (self._plan.has_stacks or self._plan.has_addressed_calls):
            return None
        from pmutrace.analysis.lttng_symbols import Functions
        from pmutrace.analysis.sites import Sites
        from pmutrace.symbols.parts import symbols_of

        known = symbols_of(self._part) if self._plan.has_stacks else Functions(trace, classes, streams)
        return Sites(known, request.by_frame, request.naming)

    def _cell(
        self,
        index: int,
        counted: int,
        doubts: Sequence[int],
        total: int,
        own: int,
        bins: bytes,
        extra: int = 0,
    ) -> Cell:
        if total or counted >> index & 1:
            return Cell(total, own, _reasons(index, doubts), bins, extra)
        return Cell(None, None, _reasons(index, doubts))

    def _outside(self, folded: Folded) -> list[Row]:
        rows = []
        for row, raw in zip(self.threads, reversed(folded.threads), strict=True):
            counts = dict(zip(self._plan.measures, raw[10], strict=True))
            cells = {
                m: cell if cell.total is None else cell._replace(own=counts[m])
                for m, cell in row.cells.items()
            }
            rows.append(row._replace(cells=cells))
        return rows

    def _row(self, raw: RawRow) -> Row:
        kind, format_, key, calls, counted, doubts, sums, extra_doubts, caused_reasons, times = raw
        measures = self._plan.measures
        cells = {name: self._cell(i, counted, doubts, *sums[i]) for i, name in enumerate(measures)}
        if caused_reasons or any(extra_doubts):
            for i, name in enumerate(measures):
                cells[name] = cells[name]._replace(extra_doubts=_reasons(i, extra_doubts) | caused_reasons)
        waits = None
        if times and _KINDS[kind] in ("span", "function"):
            wait_doubts = cells[ELAPSED].doubts | self._wait_doubts | cells[TIME].extra_doubts & LOST
            waits = Waits(dict(zip(WAITS, times, strict=True)), wait_doubts)
        if _KINDS[kind] in ("sample", "event"):
            del cells[ELAPSED]
        else:
            cells[ELAPSED] = cells[ELAPSED]._replace(own=None)
        if _KINDS[kind] == "sample":
            cells = {name: cell for name, cell in cells.items() if name != TIME and not cell.is_blank}
        else:
            cells = {name: cell for name, cell in cells.items() if name not in self.stacked}
        is_named = self._sites and _KINDS[kind] in ("sample", "function") and format_ == TEXT_FORMAT
        site = self._sites.by_key.get(key) if self._sites and is_named else None
        return Row(_KINDS[kind], self._name(format_, key), calls, cells, site=site, waits=waits)

    def _name(self, format_: int, key: bytes) -> str:
        if format_ == REST_FORMAT:
            return f"(no {self._by})"
        if format_ < 0:
            return _OTHER if format_ == OTHER_FORMAT else _text(key)
        field = self._plan.formats[format_]
        [value] = struct.unpack("d" if field.kind == FLOAT else "q" if field.signed else "Q", key)
        labels = [label for label, low, high in field.labels if low <= value <= high]
        return labels[0] if labels else hex(value) if field.base == 16 and field.kind != FLOAT else str(value)

    def _thread(self, raw: RawThread) -> Row:
        tid, pid, name, events, switches, counted, doubts, sums, states = raw[:9]
        measures = self._plan.measures
        cells = {m: self._cell(i, counted, doubts, sums[i], sums[i], b"") for i, m in enumerate(measures)}
        time_doubts = cells.pop(TIME).doubts
        for measure in (ELAPSED, *self.stacked):
            del cells[measure]
        if self._plan.has_switches:
            amounts = zip((SWITCHES, *STATES), (switches, *states), strict=True)
            cells |= {measure: Cell(amount, amount, time_doubts) for measure, amount in amounts}
            if tid == 0:  # An idle thread waits for nothing.
                cells |= dict.fromkeys(STATES[1:], Cell(None, None))
        title = _text(name) or (str(self._part.env.get("procname", "")) if self._pid else "")
        return Row(
            "thread", title, events, cells, self.host, self._pid if pid < 0 else pid, None if tid < 0 else tid
        )

    def _tree(self, raw: list[RawNode], rows: list[Row]) -> Node:
        nodes, measures = [Node()], self._plan.measures
        for parent, row, inexact, counts, calls in raw:
            nodes.append(node := nodes[parent].child(rows[row].name))
            node.site, node.calls = rows[row].site, node.calls + calls
            node.kind = node.site.kind if node.site else rows[row].kind
            for index, (measure, count) in enumerate(zip(measures, counts, strict=True)):
                if count:
                    node.own[measure] = node.own.get(measure, 0) + count
                if inexact >> index & 1 and measure != ELAPSED:
                    node.inexact.add(measure)
        return nodes[0]

    def _piece(self, folded: Folded, rows: list[Row]) -> timeline.Piece:
        keys = {raw[9]: ("thread", raw[0]) for raw in folded.threads if raw[9]}
        keys |= {lane: ("cpu", cpu) for cpu, lane in folded.cpus if lane}
        measures = {measure: place for place, measure in enumerate(self._plan.measures)}
        stacks = [(raw[0], rows[raw[1]].name) for raw in folded.nodes]
        lanes = {raw[0]: raw[9] for raw in folded.threads if raw[9]}
        sampled = [at for at, raw in enumerate(folded.nodes, 1) if rows[raw[1]].kind == "sample"]
        return timeline.Piece(
            self.first, self.last, measures, keys, stacks, sampled, folded.stretches, self.slices, lanes
        )

    def _notes(self, folded: Folded, request: Request) -> list[str]:
        notes = [
            f"{c.field} counts user space only: the kernel denied more" for c in self.counters if c.user_only
        ]
        notes += _sampling_notes(self._part.env)
        if folded.unmatched:
            notes.append("some spans began before the trace did, or among lost events, and are left out")
        if folded.threadless and self._plan.is_per_cpu:
            notes.append(
                "kernel events do not say their thread: also record sched:sched_switch, or add -t tid"
            )
        if (
            self._plan.has_switches
            and request.by in ROLL_UPS
            and all(s.action != WAKE for s in self._plan.steps)
        ):
            notes.append(
                "sleeping and blocked include the wait for a CPU: record sched:sched_waking to part them"
            )
        if (skipped := self._part.env.get("skipped_hits")) == "unknown":
            notes.append("this kernel does not say whether it skipped nested tracepoint hits")
        elif skipped:
            notes.append(f"the kernel skipped up to {skipped} nested tracepoint hits, at unknown times")
        if any(raw[1] == OTHER_FORMAT for raw in folded.rows):
            notes.append(f"names after the first 20,000 are summed in {_OTHER}")
        if self._layout and self._layout.is_cut:
            notes.append(f"single spans show only the first {MAX_FIELD_COLUMNS:,} fields that a process used")
        if folded.tree_cuts & _TOO_DEEP:
            notes.append(
                "the call tree ends at 256 levels, or 1,024 for samples; the rest is summed in the callers"
            )
        if folded.tree_cuts & _TOO_WIDE:
            notes.append("the call tree keeps its 100,000 heaviest nodes; the rest is summed in the callers")
        return notes


def loss_windows(
    trace: Reader, part: Part, plan: Plan, streams: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """The times in which any thread's events may have been lost, in order."""
    # Where a thread keeps to one stream, the stream itself says more exactly where it has gaps.
    threads_move = plan.is_per_cpu or plan.is_foreign or (len(streams) > 1 and "vpid" in part.env)
    windows = [
        (_EARLIEST if loss.begin is None else loss.begin, _LATEST if loss.end is None else loss.end)
        for loss in (trace.losses_in(streams) if threads_move else ())
    ]
    return tuple(sorted(windows))


def _reasons(measure: int, doubts: Sequence[int]) -> int:
    return sum((mask >> measure & 1) << bit for bit, mask in enumerate(doubts)) if any(doubts) else 0


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _sampling_notes(env: Mapping[str, object]) -> list[str]:
    notes = []
    if events := env.get("user_only_samples"):
        notes.append(f"samples of {events} cover user space only: the kernel denied more")
    if cpus := env.get("unsampled_cpus"):
        notes.append(f"CPUs that came online late have no samples: {cpus}")
    stacks, cut, broken = (env.get(key, 0) for key in ("stacks", "cut_stacks", "broken_stacks"))
    if stacks and isinstance(stacks, int) and isinstance(cut, int) and isinstance(broken, int):
        notes.append(
            f"of the recording's {stacks:,} stacks, {cut:,} are cut and {broken:,} are broken, "
            "so the functions and lines in their gaps count too little"
        )
    return notes
