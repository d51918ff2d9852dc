"""``pmutrace report``: sum a trace's counters per span, function, thread or field."""

from __future__ import annotations

import functools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator

from pmutrace.analysis.slices import Wanted
from pmutrace.analysis.summary import Summary, combine, summarize
from pmutrace.cli import perf_arguments, values, window
from pmutrace.cli.arguments import Parser
from pmutrace.cli.progress import Bar
from pmutrace.cli.traces import add_traces_argument, locate_all, report_damage
from pmutrace.errors import EXIT_PARTIAL, Error
from pmutrace.reporting import selection, table

_TERMINAL_ROWS = 40
_MOST_SLICES = 2**32
_EXAMPLE = """\
pmutrace report --sort self:page-faults --top 10
pmutrace report trace-dir --by '$app.web:route'
pmutrace report trace-dir --slowest 5 --begin 2s --end 2.5s
pmutrace report hosts/* --by host --scheduler tcp://head:8786"""
_NOTES = """\
A COUNTER is a field, a context or an event (page-faults), or 'time'.
'~' marks a number that is not exact, and '-' one that was not counted."""


def parser() -> Parser:
    parser = Parser("report", _EXAMPLE, notes=_NOTES)
    add_traces_argument(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument(
        "--html", metavar="FILE", help="write a page with a flame graph, a timeline and a table"
    )
    parser.add_argument(
        "--by",
        default="name",
        help="name (the default), thread, process, cpu, host, line, file, module, a field or a context",
    )
    parser.add_argument("--callers", metavar="NAME", help="split one function's counts among its callers")
    parser.add_argument(
        "--sort",
        metavar="KEY",
        help="name, calls or samples, a metric, or [caused:|total:|self:|median:|p99:]COUNTER "
        "(default: the first self count)",
    )
    parser.add_argument(
        "--top",
        type=int,
        metavar="N",
        help=f"show the first N rows; 0 is all (default: all, but {_TERMINAL_ROWS} on a terminal)",
    )
    parser.add_argument(
        "--ratio", action="append", default=[], metavar="COUNTER/COUNTER", help="add a ratio of two totals"
    )
    parser.add_argument(
        "-M",
        "--metrics",
        action="append",
        default=[],
        metavar="METRIC",
        help="metrics or formulas over the totals (default: those of record -M)",
    )
    parser.add_argument(
        "--slowest",
        type=values.positive,
        metavar="N",
        help="list the N slowest spans, or with --sort COUNTER the N that cost the most",
    )
    window.add_options(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="read each trace on this Dask cluster")
    perf_arguments.add_to_report(parser)
    return parser


def run(args: Namespace) -> int:
    if perf_arguments.is_for_report(args):
        from pmutrace.cli import perf_report

        return perf_report.run(args)
    if args.top is not None and args.top < 0:
        raise Error(f"--top takes a number of rows, or 0 for all, not {args.top}")
    if args.html is not None and args.callers is not None:
        raise Error("--callers is for a table or JSON: in the page, choose the function's row")
    if args.slowest:
        return _list_slowest(args)
    if args.html is not None:
        from pmutrace.reporting import page

        page.check(args.html)
    skipped: list[str] = []
    traces = locate_all(args.traces, args.scheduler)
    summary = combine(_summaries(args, traces, skipped))
    summary.remarks |= dict.fromkeys(skipped)
    if args.callers is not None:
        from pmutrace.analysis import callers

        callers.split(summary, args.callers)
        args.sort = args.sort or "total:"
    summary.extra_ratios = tuple(selection.ratio(summary, text) for text in args.ratio)
    if args.metrics or summary.recorded:
        from pmutrace.cli import report_metrics

        report_metrics.add(summary, args.metrics)
    rows = selection.ordered(summary, args.sort)
    shown = rows[: args.top or None]
    if args.html is not None:
        page.write(summary, args.html, rows=shown, traces=traces)
    elif args.json:
        print(json.dumps(summary.as_json(shown)))
    else:
        most = _TERMINAL_ROWS if args.top is None and sys.stdout.isatty() else None
        print("\n".join(table.lines(summary, shown, len(rows) - len(shown), most)))
    return report_damage(summary.damage) or (EXIT_PARTIAL if skipped else 0)


def _list_slowest(args: Namespace) -> int:
    from pmutrace.reporting import slowest

    for_sums = {"--html": args.html, "--by": args.by != "name", "--top": args.top, "--callers": args.callers}
    for flag, value in (for_sums | {"--ratio": args.ratio, "-M": args.metrics}).items():
        if value:
            raise Error(f"--slowest lists single spans, and {flag} is for their sums: leave one of them out")
    traces, count = locate_all(args.traces, args.scheduler), min(args.slowest, _MOST_SLICES)
    # Calls are listed only where there are no spans.
    for kinds in (("span",), ("function", "syscall")):
        skipped: list[str] = []
        wanted = Wanted(kinds, most=count, costliest=count if args.sort else 0)
        summary = combine(_summaries(args, traces, skipped, wanted))
        if any(summary.slices) or all(row.kind not in ("function", "syscall") for row in summary.rows):
            break
    summary.remarks |= dict.fromkeys(skipped)
    rows = slowest.find(summary, count, args.sort)
    print(
        json.dumps(summary.as_json([]) | {"rows": rows})
        if args.json
        else "\n".join(slowest.lines(summary, rows))
    )
    return report_damage(summary.damage) or (EXIT_PARTIAL if skipped else 0)


def _summaries(
    args: Namespace, traces: list[str], skipped: list[str], slices: Wanted | None = None
) -> Iterator[Summary]:
    work = functools.partial(summarize, by=args.by, window=window.chosen(args), slices=slices)
    if args.callers is not None:
        work = functools.partial(work, tree=True, splits_lines=True, keeps_frames=True)
    if args.html is not None:
        from pmutrace.reporting import page

        work = functools.partial(page.read, by=args.by, window=window.chosen(args))
    if len(traces) == 1 and args.scheduler is None:
        with Bar("Reading") as bar:
            yield work(os.path.abspath(traces[0]), progress=bar)
        return
    from pmutrace.analysis import fanout

    with Bar("Reading", total=len(traces)) as bar:
        for done, (trace, summary, error) in enumerate(fanout.each(work, traces, args.scheduler), 1):
            bar(done)
            if summary is not None:
                yield summary
            elif len(traces) == 1:
                raise Error(error)
            else:
                skipped.append(f"left out {trace}: {error}")
    for cause in skipped:
        print(f"pmutrace: {cause}", file=sys.stderr)
    if len(skipped) == len(traces):
        raise Error(f"none of the {len(traces)} traces could be read")
