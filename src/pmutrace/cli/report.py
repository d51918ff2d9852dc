"""pmutrace report"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from pmutrace.analysis.summary import summarize
from pmutrace.cli.arguments import Parser
from pmutrace.cli.traces import locate, report_damage
from pmutrace.report import selection, table

if TYPE_CHECKING:
    from argparse import Namespace


def parser() -> Parser:
    parser = Parser("report", "pmutrace report trace-dir")
    parser.add_argument(
        "trace", nargs="?", metavar="TRACE", help="a folder or a session (default: the newest)"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    return parser


def run(args: Namespace) -> int:
    summary = summarize(locate(args.trace))
    rows = selection.ordered(summary)
    print(json.dumps(summary.as_json(rows)) if args.json else "\n".join(table.lines(summary, rows)))
    return report_damage(summary.damage)
