"""Print a trace's events."""

from __future__ import annotations

import argparse
import sys
import time

from pmutrace.analysis.stacks import Stacks
from pmutrace.cli import traces, warn
from pmutrace.cli.arguments import Parser
from pmutrace.errors import Error
from pmutrace.reporting import colour
from pmutrace.trace.reader import Loss, Reader

_LOSSES_SHOWN = 10


def parser() -> Parser:
    parser = Parser(
        "view",
        "pmutrace view my-trace | less\npmutrace view my-trace --json | jq .fields",
        notes="Lost events and damage are reported on standard error. With damage, the exit status is 4.",
    )
    parser.add_argument(
        "trace",
        nargs="?",
        metavar="TRACE",
        help="a folder, a session or a perf.data file (default: the latest)",
    )
    parser.add_argument("-t", "--trace-path", metavar="DIR", help="LTTng's way to give TRACE")
    parser.add_argument("-e", "--viewer", help=argparse.SUPPRESS)
    parser.add_argument("--json", action="store_true", help="print one JSON object per event")
    return parser


def run(args: argparse.Namespace) -> int:
    if args.viewer is not None:
        raise Error("--viewer is not supported: run the viewer on the folder that 'pmutrace status' shows")
    if args.trace is not None and args.trace_path is not None:
        raise Error("give either TRACE or --trace-path, not both")
    trace = Reader(traces.locate(args.trace) if args.trace_path is None else args.trace_path)
    cursor = trace.cursor()
    cursor.name_stacks(Stacks(trace))
    by_part = [_origin(part.env) for part in trace.parts]
    origins = tuple(by_part[stream.part] for stream in trace.streams)
    coloured = colour.is_wanted()
    while lines := cursor.json() if args.json else cursor.text(origins, coloured):
        sys.stdout.buffer.write(lines)
    sys.stdout.flush()
    trace.finish(cursor)
    _report_losses(trace.losses)
    traces.report_notes(trace.notes)
    if skipped := next((part.env["skipped_hits"] for part in trace.parts if "skipped_hits" in part.env), 0):
        number = f"up to {skipped}" if isinstance(skipped, int) else "an unknown number of"
        warn(f"the kernel skipped {number} tracepoint hits that came while it handled another")
    return traces.report_damage(trace.damage)


def _origin(env: dict[str, str | int]) -> bytes:
    """What babeltrace2 puts before an event's name."""
    forms = {"hostname": "{}", "procname": "{}", "vpid": "({})"}
    words = [form.format(env[key]) for key, form in forms.items() if key in env]
    return f"{':'.join(words)} ".encode() if words else b""


def _time_of_day(timestamp: int) -> str:
    seconds, nanoseconds = divmod(timestamp, 10**9)
    return f"[{time.strftime('%H:%M:%S', time.localtime(seconds))}.{nanoseconds:09}]"


def _amount(events: int, packets: int) -> str:
    counts = {"event": events, "packet": packets}
    return " and ".join(f"{count} {noun}{'s' * (count > 1)}" for noun, count in counts.items() if count)


def _report_losses(losses: list[Loss]) -> None:
    for loss in losses[:_LOSSES_SHOWN]:
        when = ""
        if loss.begin is not None and loss.end is not None:
            when = f" between {_time_of_day(loss.begin)} and {_time_of_day(loss.end)}"
        warn(f"the tracer lost {_amount(loss.events, loss.packets)}{when} in {loss.path}")
    if len(losses) > 1:
        total = _amount(sum(loss.events for loss in losses), sum(loss.packets for loss in losses))
        warn(f"the tracer lost {total} in all, in {len(losses)} places")
