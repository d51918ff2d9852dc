"""``pmutrace diff``: compare two traces."""

from __future__ import annotations

import json
import math
import os
import sys
from argparse import Namespace

from pmutrace.analysis.rows import STATISTICS
from pmutrace.analysis.summary import summarize
from pmutrace.cli import perf_arguments, values
from pmutrace.cli.arguments import Parser
from pmutrace.cli.traces import locate, report_damage
from pmutrace.errors import Error
from pmutrace.reporting.difference import Comparison
from pmutrace.session.output import DEFAULT_PARENT

_TERMINAL_ROWS = 40


def parser() -> Parser:
    parser = Parser(
        "diff", "pmutrace diff before after\npmutrace diff before after --compare median --by route"
    )
    parser.add_argument("old", nargs="?", metavar="OLD", help="a folder, a session or a perf.data file")
    parser.add_argument("new", nargs="?", metavar="NEW", help="a folder, a session or a perf.data file")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object, with unchanged rows too")
    form.add_argument("--html", metavar="FILE", help="write a page that shows what grew and what shrank")
    parser.add_argument("--by", default="name", help="what to group by, as for report (default: name)")
    parser.add_argument(
        "--compare",
        type=values.keyword,
        choices=[*STATISTICS, "mean", "caused"],
        default="total",
        help="the figure to compare; median, p99 and mean are per call (default: total)",
    )
    parser.add_argument(
        "--threshold", default="2", metavar="PERCENT", help="ignore smaller changes (default: 2)"
    )
    parser.add_argument(
        "--top",
        type=int,
        metavar="N",
        help="show each counter's N largest changes in the table; 0 is all "
        f"(default: all, but {_TERMINAL_ROWS} on a terminal)",
    )
    perf_arguments.add_to_diff(parser)
    return parser


def _percent(text: str) -> float:
    try:
        if 0 <= (percent := float(text.strip().removesuffix("%"))) < math.inf:
            return percent
    except ValueError:
        pass
    raise Error(f"--threshold takes a percentage of 0 or more, such as 2.5, not {text!r}")


def _operands(old: str | None, new: str | None) -> tuple[str, str]:
    """The two traces to compare.

    The defaults are perf.data.old and perf.data, as in perf. If there is no perf.data.old, they are the last
    two traces that `record` made here.
    """
    if old is not None and new is not None:
        return old, new
    if os.path.exists("perf.data.old"):
        return "perf.data.old", old or "perf.data"
    if old is None and os.path.isdir(DEFAULT_PARENT):
        made = sorted(
            (entry.stat().st_mtime_ns, entry.path) for entry in os.scandir(DEFAULT_PARENT) if entry.is_dir()
        )
        if len(made) > 1:
            return made[-2][1], made[-1][1]
    raise Error(
        f"the following arguments are required: {'NEW' if old else 'OLD, NEW'} (see 'pmutrace diff --help')"
    )


def run(args: Namespace) -> int:
    args.old, args.new = _operands(args.old, args.new)
    if perf_arguments.is_for_diff(args):
        from pmutrace.cli import perf_diff

        return perf_diff.run(args, locate(args.old), locate(args.new))
    threshold = _percent(args.threshold)
    if args.top is not None and args.top < 0:
        raise Error(f"--top takes a number of rows, or 0 for all, not {args.top}")
    if args.top is not None and (args.json or args.html is not None):
        raise Error("--top is for the table: the JSON and the page have every row")
    if args.html is not None:
        from pmutrace.reporting import page

        page.check(args.html)
    folders = [locate(args.old), locate(args.new)]
    old, new = (summarize(folder, args.by, tree=args.html is not None) for folder in folders)
    comparison = Comparison(old, new, args.compare, threshold)
    if args.html is not None:
        page.write_comparison(comparison, args.html, folders)
    elif args.json:
        print(json.dumps(comparison.as_json()))
    else:
        most = _TERMINAL_ROWS if args.top is None and sys.stdout.isatty() else args.top
        print("\n".join(comparison.lines(most or None)))
    return report_damage(old.damage + new.damage)
