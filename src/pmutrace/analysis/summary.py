"""Add up the parts of one trace, or of many, into the summary that a report shows."""

from __future__ import annotations

from pmutrace.analysis import (
    frame_grouping,
    functions,
    labels,
    namespaces,
    part_notes,
    ratios,
    threads,
    timeline,
)
from pmutrace.analysis.outside import Outside
from pmutrace.analysis.part import PartSums, Request
from pmutrace.analysis.plan import ROLL_UPS, field_name
from pmutrace.analysis.rows import OFF_CPU, label
from pmutrace.analysis.tree import Node
from pmutrace.analysis.waits import ThreadStates
from pmutrace.analysis.window import Choice, Window
from pmutrace.errors import Error, did_you_mean
from pmutrace.trace import vocabulary
from pmutrace.trace.fields import FLOAT, INTEGER, STRING, TEXT
from pmutrace.trace.model import Counter, Metric, metrics_in
from pmutrace.trace.reader import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any

    from pmutrace.analysis.rows import Ratio, Row
    from pmutrace.analysis.slices import Slices, Wanted
    from pmutrace.symbols.frame import Frame
    from pmutrace.trace.catalog import EventClass

_GROUPINGS = ("name", "cpu", *ROLL_UPS)
_SAME_WORK = "where channels recorded the same work, each count is from the one that saw most"
_THREADLESS = "some events do not say their thread, so no counts are theirs: add the context vtid"


class Summary:
    """Sums that can be added to others. Rows are grouped `by` a field, or by one of _GROUPINGS."""

    def __init__(self, by: str = "name") -> None:
        self.by = by
        self.sources: dict[str, Counter] = {}  # by field; a sampled event has the scope "sample"
        self.events = self.lost = self.lost_packets = 0
        self.remarks: dict[str, None] = {}  # notes, as an ordered set
        self.damage: list[str] = []
        self.tree = Node()
        self.outside = Outside()
        self.timelines: list[timeline.Timeline] = []
        self.slices: list[Slices] = []
        self.extra_ratios: tuple[Ratio, ...] = ()
        self.recorded: dict[Metric, None] = {}  # those of `record -M`
        self._rows: dict[tuple[str, str], Row] = {}
        self._threads: list[Row] = []
        self._lacks_threads = False

    @property
    def counters(self) -> list[str]:
        return sorted(self.sources, key=lambda counter: counter != OFF_CPU)

    @property
    def ratios(self) -> tuple[Ratio, ...]:
        return tuple({r.name: r for r in (*ratios.known(self.sources.values()), *self.extra_ratios)}.values())

    @property
    def threads(self) -> list[Row]:
        return self._with_ratios(threads.roll_up(threads.join(self._threads), "thread"))

    @property
    def rows(self) -> list[Row]:
        if self.by in ROLL_UPS:
            return self._with_ratios(threads.roll_up(threads.join(self._threads), self.by))
        rows = list(self._rows.values())
        if self.by == "name":
            # Rows of plain events are shown only if there are no spans, calls or samples.
            rows = [row for row in rows if row.kind != "event"] or rows
        return self._with_ratios(rows)

    @property
    def losses(self) -> list[str]:
        lost = [f"{n:,} {what}" for n, what in ((self.lost, "events"), (self.lost_packets, "packets")) if n]
        return [f"{' and '.join(lost)} were lost, so any row may lack calls and counts"] if lost else []

    @property
    def notes(self) -> list[str]:
        hides_events = self.by == "name" and any(kind != "event" for kind, _ in self._rows)
        threadless = [_THREADLESS] if self._lacks_threads and not hides_events else []
        has_only_samples = {kind for kind, _ in self._rows} == {"sample"}
        outside = () if self.by in (*ROLL_UPS, "cpu") or has_only_samples else self.outside.notes()
        return [*self.losses, *self.remarks, *threadless, *outside]

    def replace_rows(self, rows: Iterable[Row], remark: str) -> None:
        """Show other rows, which the remark explains."""
        self._rows = {(row.kind, row.name): row for row in rows}
        self.remarks[remark] = None

    def as_json(self, rows: Iterable[Row]) -> dict[str, Any]:
        return {
            "rows": [row.as_json() for row in rows],
            **self.outside.as_json(),
            "events": self.events,
            "lost": self.lost,
            "lost_packets": self.lost_packets,
            "notes": self.notes,
            "damage": self.damage,
        }

    def add(self, other: Summary) -> None:
        """Add another trace's summary. It must not be used afterwards."""
        other.relabel(self.sources)
        self.sources |= other.sources | self.sources
        self.recorded |= other.recorded
        self.events += other.events
        self.lost += other.lost
        self.lost_packets += other.lost_packets
        self.remarks |= other.remarks
        self._lacks_threads |= other._lacks_threads
        self.damage += other.damage
        self.outside.add(other.outside)
        self.timelines += other.timelines
        groups = self._slice_groups
        for slices in other.slices:
            slices.group += groups
        self.slices += other.slices
        self._add_sums(other._rows.values(), other._threads, other.tree)

    def relabel(self, known: dict[str, Counter], *, as_asked: bool = False) -> None:
        """Rename counters, so that one has the name of a `known` one if and only if it is the same."""
        if names := labels.fit(known, self.sources.values(), join=True, as_asked=as_asked):
            series: list[dict[str, Any]] = [table for each in self.timelines for table in each.by_measure]
            series += [row.cells for row in self.outside.threads]
            series += [table for slices in self.slices for table in slices.by_measure]
            labels.rename(
                names, [*(r.cells for r in (*self._rows.values(), *self._threads)), *series], self.tree
            )
            counters = [c._replace(field=names.get(c.field, c.field)) for c in self.sources.values()]
            self.sources = {counter.field: counter for counter in counters}
            self.remarks |= labels.remarks(known, names)

    @property
    def _slice_groups(self) -> int:
        return self.slices[-1].group + 1 if self.slices else 0

    def _with_ratios(self, rows: list[Row]) -> list[Row]:
        wanted = self.ratios
        return [row._replace(ratios=wanted) for row in rows] if wanted else rows

    def _add_sums(self, rows: Iterable[Row], thread_rows: Iterable[Row], tree: Node) -> None:
        for row in rows:
            key = (row.kind, row.name)
            self._rows[key] = self._rows[key].plus(row) if key in self._rows else row
        self._threads += thread_rows
        self.tree.absorb(tree)

    def _add_channels(self, channels: list[PartSums]) -> None:
        """Add parts that recorded the same work at the same time, and count that work once."""
        rows: dict[tuple[str, str], Row] = {}
        tree, group = Node(), self._slice_groups
        for part in channels:
            for slices in part.slices:
                slices.group = group
                self.slices.append(slices)
            self.events += part.events
            self._lacks_threads |= part.lacks_threads
            self.remarks |= dict.fromkeys(part.notes)
            self._add_counters(part)
            alone = Summary()
            alone._add_sums(part.rows, (), Node())
            for key, row in alone._rows.items():
                rows[key] = rows[key].overlaid(row) if key in rows else row
            tree.absorb(part.tree, is_same_work=True)
        if sum(not part.sampled for part in channels) > 1:
            self.remarks[_SAME_WORK] = None
        self._add_sums(rows.values(), _threads_of(channels), tree)

    def _add_counters(self, part: PartSums) -> None:
        """Rename a part's counter first, if a different counter has its name already."""
        if names := labels.fit(self.sources, part.counters, join=False):
            cells = [row.cells for row in (*part.rows, *part.threads, *part.outside)]
            cells += [table for slices in part.slices for table in slices.by_measure]
            labels.rename(names, [*cells, *(piece.measures for piece in part.pieces)], part.tree)
            part.counters = tuple(c._replace(field=names.get(c.field, c.field)) for c in part.counters)
            self.remarks |= labels.remarks(self.sources, names)
        sampled = [Counter(s, s, "sample", "perf_event") for s in (*part.sampled, *part.stacked)]
        for counter in (*sampled, *part.counters):
            self.sources.setdefault(counter.field, counter)


def _threads_of(channels: list[PartSums]) -> list[Row]:
    """One row for each thread, from channels that recorded the same work."""
    pids = {row.tid: row.pid for part in channels for row in part.threads if row.pid is not None}
    # Samples only estimate which thread a count belongs to, so a channel with events wins over them.
    exact = {counter.field for part in channels if not part.sampled for counter in part.counters}
    rows: dict[object, Row] = {}
    for part in channels:
        for row in threads.join(part.threads):
            if part.sampled:
                row = row._replace(cells={m: cell for m, cell in row.cells.items() if m not in exact})
            if row.pid is None:
                row = row._replace(pid=pids.get(row.tid))
            known = rows.get((row.pid, row.tid))
            rows[row.pid, row.tid] = known.overlaid(row) if known else row
    return list(rows.values())


def summarize(
    folder: str,
    by: str = "name",
    *,
    tree: bool = False,
    buckets: int = 0,
    progress: Callable[[int], object] | None = None,
    naming: Callable[[Frame], str] | None = None,
    slices: Wanted | None = None,
    window: Choice | Window | None = None,
    splits_lines: bool = False,
    keeps_frames: bool = False,
) -> Summary:
    """Fold the traces under a folder. `progress` is told now and then how many events are done.

    `tree` asks for the call tree, and `buckets` for a timeline with at most so many intervals in each table.
    `naming` gives the name of a sampled frame, in place of the one that reports show.
    The last two apply when the rows are lines. `splits_lines` gives a line a row for each function that has
    code on it. `keeps_frames` keeps the frames that would count as part of their caller's line.
    """
    trace = Reader(folder)
    by_frame, remarks = frame_grouping.choose(trace, by)
    summary = Summary(by_frame or _grouping(trace, by))
    summary.remarks |= dict.fromkeys(remarks)
    request = Request(summary.by, tree, buckets, progress or (lambda events: None), naming)
    request = request._replace(slices=slices, window=(window or Window()).within(trace))
    if by_frame:
        request = request._replace(by="name", by_frame=by_frame)
        request = request._replace(splits_lines=splits_lines, keeps_frames=keeps_frames)
    origins: dict[object, list[PartSums]] = {}
    folded = _fold_parts(trace, request)
    shortest = [part.env.get(vocabulary.MIN_DURATION) for part in trace.parts]
    dropped = max((each for each in shortest if isinstance(each, int)), default=0)
    with_frames = [part.folder for part in folded if part.has_frames]
    known = functions.Functions((part.functions for part in folded), dropped, with_frames)
    summary.remarks |= dict.fromkeys((*known.notes, *part_notes.of_skipped_calls(with_frames)))
    for part in folded:
        part.finish(known)
    namespaces.use_host_ids(trace, folded)
    for part in folded:
        if by_frame:
            part.rows = [row for row in part.rows if row.kind == "sample"]
        origins.setdefault(part.origin, []).append(part)
    groups = [channels for parts in origins.values() for channels in _concurrent(parts)]
    for channels in groups:
        summary._add_channels(channels)
    summary.outside.add_programs(groups, folder if request.window == Window() else None)
    summary.remarks |= dict.fromkeys(frame_grouping.remarks(by_frame, list(summary._rows.values())))
    summary._threads = threads.join(summary._threads)
    summary.timelines = list(_timelines(summary, folder, folded, buckets))
    if tree:
        summary.remarks |= dict.fromkeys(_overlaps(summary))
    summary.remarks |= dict.fromkeys(trace.notes)
    summary.remarks |= dict.fromkeys(request.window.notes)
    summary.lost, summary.lost_packets = request.window.lost_in(trace)
    summary.recorded = {metric: None for part in trace.parts for metric in metrics_in(part.env)}
    summary.damage = [str(place) for place in trace.damage]
    return summary


def combine(summaries: Iterable[Summary]) -> Summary:
    """The sum of several traces' summaries. They must not be used afterwards."""
    whole = None
    for summary in summaries:
        whole = whole or Summary(summary.by)
        whole.add(summary)
    return whole or Summary()


def _grouping(trace: Reader, by: str) -> str:
    """Resolve what the user typed for --by: to one of _GROUPINGS, or else to a field or a context."""
    by = by.strip()
    if by in _GROUPINGS:
        return by
    kinds = {field.name: field.kind for class_ in trace.classes for field in class_.fields}
    scalars = [name for name, kind in kinds.items() if kind in (INTEGER, FLOAT, STRING, TEXT)]
    if by in scalars:
        return by
    for name in (*_GROUPINGS, *scalars):
        if field_name(name).lower() == field_name(by).lower():
            return name
    if by in kinds:
        raise Error(f"cannot group by {by!r}, which holds several values; choose a number or a string")
    choices = [*_GROUPINGS, *scalars]
    hint = did_you_mean(field_name(by), choices) or f"choose from {', '.join(choices[:40])}"
    raise Error(f"no event in {trace.path} has a field or context {by!r}: {hint}")


def _fold_parts(trace: Reader, request: Request) -> list[PartSums]:
    classes: dict[int, list[EventClass]] = {}
    streams: dict[int, list[int]] = {}
    for class_ in trace.classes:
        classes.setdefault(class_.part, []).append(class_)
    for index, stream in enumerate(trace.streams):
        streams.setdefault(stream.part, []).append(index)
    done = 0
    counting = request._replace(progress=lambda events: request.progress(done + events))
    indices = sorted(classes.keys() & streams.keys())
    parts: list[PartSums] = []
    states = None
    # The kernel's parts come first, because the waits of programs are made from their switches.
    for index in sorted(indices, key=lambda index: trace.parts[index].env.get("domain") != "kernel"):
        if trace.parts[index].env.get("domain") != "kernel":
            states = states or ThreadStates(trace, parts)
            changes = states.of(trace.parts[index])
            counting = counting._replace(changes=changes, lacks_changes=states.has_losses)
        parts.append(PartSums(trace, classes[index], streams[index], counting))
        done += parts[-1].events
    return sorted((part for part in parts if part.events), key=lambda part: part.index)


def _concurrent(parts: list[PartSums]) -> list[list[PartSums]]:
    """Group the parts whose times overlap."""
    groups: list[list[PartSums]] = []
    for part in sorted(parts, key=lambda part: part.first):
        if groups and part.first <= max(other.last for other in groups[-1]):
            groups[-1].append(part)
        else:
            groups.append([part])
    return groups


def _overlaps(summary: Summary) -> Iterator[str]:
    """Notes on work that counts twice: spans, system calls and samples are separate branches of the tree."""
    sorts: dict[str, set[str]] = {}
    for row in summary._rows.values():
        for measure, cell in row.cells.items():
            if cell.own and row.kind != "event":
                sorts.setdefault(measure, set()).add("span" if row.kind == "function" else row.kind)
    for measure, kinds in sorts.items():
        if len(kinds) > 1:
            both = " and ".join(f"{kind}s" for kind in sorted(kinds))
            yield f"{both} each have {label(measure)}, so the call tree counts the work that they share twice"


def _timelines(
    summary: Summary, folder: str, parts: list[PartSums], most: int
) -> Iterator[timeline.Timeline]:
    for host in dict.fromkeys(part.host for part in parts if part.pieces):
        names = {row.tid: row.name for row in summary.threads if row.host == host and row.tid is not None}
        pieces = [piece for part in parts if part.host == host for piece in part.pieces]
        joined = timeline.Timeline(folder, host, pieces, names)
        joined.shrink(most)
        yield joined
