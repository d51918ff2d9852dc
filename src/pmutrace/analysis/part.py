"""Fold one *part* into rows. A part is one CTF trace, and a recording's folder can hold many."""

from __future__ import annotations

import struct

from pmutrace._native.fold import fold
from pmutrace.analysis import functions, part_notes, timeline
from pmutrace.analysis.folded import Folded, FoldedThread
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
    Plan,
)
from pmutrace.analysis.rows import (
    CALL_KINDS,
    ELAPSED,
    LOST,
    STATES,
    SWITCHES,
    TIME,
    TRACER,
    UNSEEN_SWITCH,
    WAITS,
    Cell,
    Row,
    Site,
    Waits,
)
from pmutrace.analysis.slices import OWN_FIELDS, Layout, Slices, Wanted
from pmutrace.analysis.tree import Node
from pmutrace.analysis.window import Window
from pmutrace.errors import Error
from pmutrace.trace import vocabulary
from pmutrace.trace.fields import FLOAT
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from pmutrace._native.fold import RawFunction, RawNode, RawRow
    from pmutrace.analysis.sites import Sites
    from pmutrace.symbols.frame import Frame
    from pmutrace.trace.catalog import EventClass, Part
    from pmutrace.trace.model import Counter
    from pmutrace.trace.reader import Reader

_KINDS = (*CALL_KINDS, "sample", "event")  # as in native/fold/sums.h
_EARLIEST, _LATEST = -(2**63), 2**63 - 1


class Request(NamedTuple):
    """What to get from a part. Most members are the arguments of `summarize`."""

    by: str
    tree: bool
    buckets: int
    progress: Callable[[int], object]
    naming: Callable[[Frame], str] | None = None
    slices: Wanted | None = None
    window: Window = Window()
    by_frame: str = ""  # line, file or module
    splits_lines: bool = False
    keeps_frames: bool = False
    changes: tuple[tuple[int, bytes], ...] | None = None  # of this part's threads, as waits.py gives them
    lacks_changes: bool = False  # The kernel's trace lost events, so some changes may be missing.


class PartSums:
    """What one part adds to a summary. It has rows only after `finish`."""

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
        self.host, pid = host_and_pid(part)
        self._pid = None if plan.is_per_cpu else pid
        self.first, self.last, self.events = folded.first, folded.last, folded.events
        self.counters: tuple[Counter, ...] = plan.counters
        self.sampled, self.stacked, self.is_per_cpu = plan.sampled, plan.stacked, plan.is_per_cpu
        self.threads = [self._thread(raw) for raw in reversed(folded.threads)]
        self._wait_marks = LOST if request.lacks_changes else 0
        self.slices: list[Slices] = []
        if folded.slices and layout:
            self.slices.append(Slices(folded.slices, layout, self.host, self._pid, self._wait_marks))
        self.folder, self.has_losses = part.folder, bool(trace.losses_in(streams))
        self.has_frames = any(step.action in (SPAN_BEGIN, CALL, ENTER) for step in plan.steps)
        self.outside = [] if plan.is_per_cpu or plan.sampled else self._outside(folded)
        self.changes: dict[int, list[bytes]] = {}
        for thread in folded.threads:
            if thread.changes:
                self.changes.setdefault(thread.tid, []).append(thread.changes)
        # Parts that have the same origin and overlap in time are channels that recorded the same work.
        pids = frozenset(thread.pid for thread in self.threads)
        self.origin = (self.host, "kernel" if plan.is_per_cpu else pids - {None} or part.folder)

        self._unfinished = [(folded, request)]
        self.functions = (folded.rows, folded.functions)

    def finish(self, known: functions.Functions) -> None:
        """Make the rows. This comes after all folds, because a function's name depends on the other parts."""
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
        # If spans and plain events both have the field, their rows would count the same work twice.
        has_frames = plan.grouping == BY_FIELD and any(row.kind != "event" for row in rows)
        self.rows = [row for row in rows if not (has_frames and row.kind == "event")]
        self.notes = [
            *part_notes.of_recording(self._part.env, plan, folded, request.by),
            *part_notes.of_limits(folded, self._layout),
            *(self._sites.notes if self._sites else ()),
        ]
        self.lacks_threads = bool(folded.threadless and self.counters) and self._needs_threads()

    def _with_function(
        self, row: Row, place: functions.Place | None, facts: RawFunction, known: functions.Functions
    ) -> Row:
        """Add the tracer's time to a row. If it is a Python function's, add its final name and its place."""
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
        known_file = None if file == functions.UNKNOWN_FILE else file
        site = Site("python", name, None, known_file, place[2] or None, plain_name=place[0])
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
            rows, nodes, threads, *rest = fold(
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
        return Folded._make([rows, nodes, list(map(FoldedThread._make, threads)), *rest])

    def _new_sites(
        self, trace: Reader, classes: Sequence[EventClass], streams: Sequence[int], request: Request
    ) -> Sites | None:
        if not (self._plan.has_stacks or self._plan.has_addressed_calls):
            return None
        # These are slow to import, and only addresses need them.
        from pmutrace.analysis.lttng_symbols import Functions
        from pmutrace.analysis.sites import Sites
        from pmutrace.symbols.parts import symbols_of

        known = symbols_of(trace, self._part) if self._plan.has_stacks else Functions(trace, classes, streams)
        return Sites(known, request.by_frame, request.naming, request.splits_lines, request.keeps_frames)

    def _outside(self, folded: Folded) -> list[Row]:
        """The threads' rows again, with what each counted in no span or call as its `own`."""
        rows = []
        for row, raw in zip(self.threads, reversed(folded.threads), strict=True):
            counts = dict(zip(self._plan.measures, raw.outside, strict=True))
            cells = {
                m: cell if cell.total is None else cell._replace(own=counts[m])
                for m, cell in row.cells.items()
            }
            rows.append(row._replace(cells=cells))
        return rows

    def _row(self, raw: RawRow) -> Row:
        kind_index, format_, key, calls, counted, marks, sums, extra_marks, caused_reasons, times = raw
        kind, measures = _KINDS[kind_index], self._plan.measures
        cells = {name: _cell(i, counted, marks, *sums[i]) for i, name in enumerate(measures)}
        if caused_reasons or any(extra_marks):
            for i, name in enumerate(measures):
                cells[name] = cells[name]._replace(extra_marks=_reasons(i, extra_marks) | caused_reasons)
        waits = None
        if times and kind in ("span", "function"):
            wait_marks = cells[ELAPSED].marks | self._wait_marks | cells[TIME].extra_marks & LOST
            *shown, in_doubt = times
            waits = Waits(dict(zip(WAITS, shown, strict=True)), wait_marks | UNSEEN_SWITCH * bool(in_doubt))
        if kind in ("sample", "event"):
            del cells[ELAPSED]
        else:
            cells[ELAPSED] = cells[ELAPSED]._replace(own=None)
        if kind == "sample":
            cells = {name: cell for name, cell in cells.items() if name != TIME and not cell.is_blank}
        else:
            cells = {name: cell for name, cell in cells.items() if name not in self.stacked}
        is_named = self._sites and kind in ("sample", "function") and format_ == TEXT_FORMAT
        site = self._sites.by_key.get(key) if self._sites and is_named else None
        return Row(kind, self._name(format_, key), calls, cells, site=site, waits=waits)

    def _name(self, format_: int, key: bytes) -> str:
        if format_ == REST_FORMAT:
            return f"(no {self._by})"
        if format_ < 0:
            return part_notes.OTHER if format_ == OTHER_FORMAT else _text(key)
        field = self._plan.formats[format_]
        [value] = struct.unpack("d" if field.kind == FLOAT else "q" if field.signed else "Q", key)
        labels = [label for label, low, high in field.labels if low <= value <= high]
        return labels[0] if labels else hex(value) if field.base == 16 and field.kind != FLOAT else str(value)

    def _thread(self, raw: FoldedThread) -> Row:
        tid, pid, name, events, switches, counted, marks, sums, states, *_ = raw
        measures = self._plan.measures
        cells = {m: _cell(i, counted, marks, sums[i], sums[i], b"") for i, m in enumerate(measures)}
        time_marks = cells.pop(TIME).marks
        for measure in (ELAPSED, *self.stacked):
            del cells[measure]
        if self._plan.has_switches:
            amounts = zip((SWITCHES, *STATES), (switches, *states), strict=True)
            cells |= {measure: Cell(amount, amount, time_marks) for measure, amount in amounts}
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
        keys = {thread.lane: ("thread", thread.tid) for thread in folded.threads if thread.lane}
        keys |= {lane: ("cpu", cpu) for cpu, lane in folded.cpus if lane}
        measures = {measure: place for place, measure in enumerate(self._plan.measures)}
        stacks = [(parent, rows[row].name) for parent, row, *_ in folded.nodes]
        lanes = {thread.tid: thread.lane for thread in folded.threads if thread.lane}
        sampled = [at for at, (_, row, *_) in enumerate(folded.nodes, 1) if rows[row].kind == "sample"]
        return timeline.Piece(
            self.first, self.last, measures, keys, stacks, sampled, folded.intervals, self.slices, lanes
        )


def host_and_pid(part: Part) -> tuple[str, int | None]:
    """Where a part was recorded. It has a pid only if it is the trace of one process."""
    pid = part.env.get("vpid", part.env.get("pid"))
    return str(part.env.get("hostname", part.env.get("host", ""))), pid if isinstance(pid, int) else None


def loss_windows(
    trace: Reader, part: Part, plan: Plan, streams: Sequence[int]
) -> tuple[tuple[int, int], ...]:
    """The times in which any thread's events may have been lost, in order."""
    # If each thread writes to only one stream, the fold sees the gaps in that stream, which is more exact.
    threads_move = plan.is_per_cpu or plan.is_foreign or (len(streams) > 1 and "vpid" in part.env)
    windows = [
        (_EARLIEST if loss.begin is None else loss.begin, _LATEST if loss.end is None else loss.end)
        for loss in (trace.losses_in(streams) if threads_move else ())
    ]
    return tuple(sorted(windows))


def _cell(
    measure: int, counted: int, marks: Sequence[int], total: int, own: int, per_call: bytes, extra: int = 0
) -> Cell:
    if total or counted >> measure & 1:
        return Cell(total, own, _reasons(measure, marks), per_call, extra)
    return Cell(None, None, _reasons(measure, marks))


def _reasons(measure: int, marks: Sequence[int]) -> int:
    """The fold has a mask of measures for each reason. This gives one measure's mask of reasons."""
    return sum((mask >> measure & 1) << bit for bit, mask in enumerate(marks)) if any(marks) else 0


def _text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")
