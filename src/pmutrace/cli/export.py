"""``pmutrace export``: convert traces to other formats."""

from __future__ import annotations

import functools
import os
import re
import sys
from typing import TYPE_CHECKING, TypeVar

from pmutrace.analysis import destination, fanout
from pmutrace.analysis.rows import ELAPSED, REASONS, label
from pmutrace.analysis.summary import combine, summarize
from pmutrace.cli import values, warn, window
from pmutrace.cli.arguments import Parser
from pmutrace.cli.progress import Bar
from pmutrace.cli.traces import add_traces_argument, locate_all, report_damage, report_notes
from pmutrace.errors import EXIT_PARTIAL, Error
from pmutrace.export import folded
from pmutrace.reporting import selection
from pmutrace.reporting.columns import printable
from pmutrace.trace.reader import Reader

if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterator

    from pmutrace.analysis.summary import Summary
    from pmutrace.analysis.window import Choice
    from pmutrace.export.parquet import Written
    from pmutrace.symbols.frame import Frame

_T = TypeVar("_T")
_EXAMPLE = """\
pmutrace export trace-dir --format perfetto -o trace.pftrace
pmutrace export trace-dir --format folded --counter page-faults -o - | flamegraph.pl > faults.svg
pmutrace export trace-dir --format pprof -o profile.pb.gz
pmutrace export hosts/* --format parquet -o events --scheduler tcp://head:8786"""
_NOTES = "With several traces, Parquet is written to a new folder, one file per trace."


def parser() -> Parser:
    parser = Parser("export", _EXAMPLE, notes=_NOTES)
    add_traces_argument(parser)
    parser.add_argument("--format", required=True, choices=list(_FORMATS), type=values.keyword)
    parser.add_argument("-o", "--output", required=True, metavar="PATH", help="where to write; - is stdout")
    parser.add_argument(
        "--counter",
        help="the weight of folded stacks: a field, an event or 'time' (default: the first counter)",
    )
    parser.add_argument(
        "--kinds",
        action="store_true",
        help="in folded stacks, end Python frames in _[p] and the kernel's in _[k]",
    )
    window.add_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="read each trace on this Dask cluster")
    return parser


def run(args: Namespace) -> int:
    if args.counter is not None and args.format != "folded":
        raise Error(f"--counter is for folded stacks: {args.format} holds every counter, so leave it out")
    if args.kinds and args.format != "folded":
        raise Error(f"--kinds is for folded stacks: {args.format} tells frames apart already")
    if args.scheduler is not None and args.format == "perfetto":
        raise Error(
            "--scheduler is for parquet, folded and pprof: a Perfetto timeline is written in one place"
        )
    if args.output == destination.STANDARD_OUTPUT and args.format != "folded" and sys.stdout.isatty():
        raise Error(f"{args.format} is not text, and would garble the terminal: give -o a file")
    job = _Job(locate_all(args.traces, args.scheduler), args.scheduler, window.chosen(args))
    _FORMATS[args.format](job, args)
    lost = [f"{n:,} {what}" for n, what in ((job.lost, "events"), (job.lost_packets, "packets")) if n]
    if lost:
        warn(f"{' and '.join(lost)} were lost in recording, so the export lacks them")
    return report_damage(job.damage) or (EXIT_PARTIAL if job.is_partial else 0)


class _Job:
    """The traces to export, and what is missing from them."""

    def __init__(self, traces: list[str], scheduler: str | None, choice: Choice) -> None:
        self.traces, self.scheduler, self.choice = traces, scheduler, choice
        self.is_one_local_trace = len(traces) == 1 and scheduler is None
        self.is_partial = False
        self.lost = self.lost_packets = 0
        self.damage: list[str] = []

    def each(self, doing: str, work: Callable[[str], _T]) -> Iterator[tuple[str, _T]]:
        """Yield the result of `work` on each trace.

        A trace that fails is reported, and left out from then on.
        """
        traces, self.traces = self.traces, []
        with Bar(doing, len(traces)) as bar:
            for done, (trace, value, error) in enumerate(fanout.each(work, traces, self.scheduler), 1):
                bar(done)
                if value is not None:
                    self.traces.append(trace)
                    yield trace, value
                elif len(traces) == 1 and not self.is_partial:
                    raise Error(error)
                else:
                    self.is_partial = True
                    print(f"pmutrace: left out {trace}: {error}", file=sys.stderr)
        if not self.traces:
            raise Error("none of the traces could be exported")

    def count(self, result: Summary | Written) -> None:
        self.lost += result.lost
        self.lost_packets += result.lost_packets
        self.damage += result.damage


def _perfetto(job: _Job, args: Namespace) -> None:
    from pmutrace.export.perfetto.timeline import Timeline

    destination.check(args.output)
    traces: list[Reader] = [trace for _, trace in job.each("Opening", Reader)]
    with destination.create(args.output) as file, Bar("Exporting", sum(t.size for t in traces)) as bar:
        timeline = Timeline(file, bar)
        for trace in traces:
            timeline.add(trace, part := job.choice.within(trace))
            report_notes(trace.notes)
            events, packets = part.lost_in(trace)
            job.lost += events
            job.lost_packets += packets
            job.damage += map(str, trace.damage)
        if timeline.timeless == timeline.events > 0:
            raise Error("no event has a time, so there is no timeline: try --format parquet")
    if timeline.timeless:
        job.is_partial = True
        warn(f"{timeline.timeless:,} events have no time, and are left out")
    elif not timeline.events:
        warn("the trace has no events")


def _parquet(job: _Job, args: Namespace) -> None:
    from pmutrace.export import parquet

    if len(args.traces) > 1 or args.output.endswith(os.sep) or os.path.isdir(args.output):
        return _parquet_folder(job, args.output)
    destination.check(args.output)
    if job.is_one_local_trace:
        trace = Reader(job.traces[0])
        report_notes(trace.notes)
        with Bar("Exporting", trace.size) as bar:
            return job.count(parquet.write(trace, args.output, bar, job.choice))
    if args.output == destination.STANDARD_OUTPUT:
        raise Error("a worker cannot write to this command's output: give -o a file")
    for _, written in job.each(
        "Exporting", functools.partial(parquet.convert, os.path.abspath(args.output), choice=job.choice)
    ):
        job.count(written)
    return None


def _parquet_folder(job: _Job, output: str) -> None:
    from pmutrace.export import parquet

    if output.strip() in ("", destination.STANDARD_OUTPUT):
        raise Error("several traces make a folder of Parquet files: give -o its name")
    if os.path.lexists(output) and (not os.path.isdir(output) or os.listdir(output)):
        raise Error(f"{output} is there already: Parquet files need a new or empty folder to themselves")
    schema, columns = parquet.unite(schema for _, schema in job.each("Opening", parquet.schema_of))
    digits = len(str(len(job.traces) - 1))
    members = {}
    for number, (trace, names) in enumerate(zip(job.traces, columns, strict=True)):
        stem = re.sub(r"[^A-Za-z0-9._-]", "_", os.path.basename(os.path.abspath(trace)))[:100]
        path = os.path.join(os.path.abspath(output), f"{number:0{digits}}-{stem}.parquet")
        members[os.path.abspath(trace)] = parquet.Member(path, trace, names)
    os.makedirs(output, exist_ok=True)
    try:
        for _, written in job.each(
            "Exporting", functools.partial(parquet.write_member, schema, members, choice=job.choice)
        ):
            job.count(written)
    finally:
        destination.tidy(output)


def _stacks(job: _Job, naming: Callable[[Frame], str] | None = None) -> Summary:
    if job.is_one_local_trace:
        with Bar("Reading") as bar:
            summary = summarize(job.traces[0], tree=True, progress=bar, naming=naming, window=job.choice)
    else:
        work = functools.partial(summarize, tree=True, naming=naming, window=job.choice)
        summary = combine(one for _, one in job.each("Reading", work))
    job.count(summary)
    if not summary.tree.children:
        raise Error("the trace has no stacks: record spans, --calls, system calls or a sampled event")
    return summary


def _inexact_notes(summary: Summary, measures: list[str]) -> list[str]:
    cells = [row.cells[measure] for row in summary.rows for measure in measures if measure in row.cells]
    reasons = dict.fromkeys(reason for cell in cells for reason in cell.reasons)
    return [f"some counts are inexact: {REASONS[reason]}" for reason in reasons]


def _pprof(job: _Job, args: Namespace) -> None:
    from pmutrace.export.pprof import profile

    destination.check(args.output)
    summary = _stacks(job, profile.frame_name)
    default, measures = _weight(summary, None), _counted(summary)
    inexact = _inexact_notes(summary, measures)
    content = profile.encode(summary, measures, default, [*summary.notes, *inexact, *summary.damage])
    with destination.create(args.output) as file:
        file.write(content)
    for remark in (*summary.remarks, *inexact):
        warn(printable(remark))


def _folded(job: _Job, args: Namespace) -> None:
    destination.check(args.output)
    summary = _stacks(job)
    measure = _weight(summary, args.counter)
    with destination.create(args.output) as file:
        file.writelines(line.encode() for line in folded.lines(summary.tree, measure, args.kinds))
    for remark in (*summary.remarks, *_inexact_notes(summary, [measure])):
        warn(printable(remark))
    if args.counter is None:
        print(f"pmutrace: stacks are weighed by {printable(label(measure))} (see --counter)", file=sys.stderr)


def _counted(summary: Summary) -> list[str]:
    """The measures that have self counts."""
    rows = summary.rows
    counted = {measure for row in rows for measure, cell in row.cells.items() if cell.own is not None}
    return [measure for measure in selection.measures_of(summary, rows) if measure in counted]


def _weight(summary: Summary, name: str | None) -> str:
    rows, usable = summary.rows, _counted(summary)
    if name is None and usable:
        weighed = {measure for _, node in summary.tree.walk() for measure in node.own}
        return next((measure for measure in usable if measure in weighed), usable[0])
    measure = selection.find_measure(summary, rows, name or "time")
    if measure not in usable:
        cause = "has no self counts" if measure == ELAPSED else "was not counted in any stack"
        raise Error(f"{label(measure)} {cause}: choose from {', '.join(map(label, usable))}")
    return measure


_FORMATS = {"perfetto": _perfetto, "parquet": _parquet, "folded": _folded, "pprof": _pprof}
