"""``pmutrace view``: print a trace's events."""

from __future__ import annotations

import argparse
import os
import sys
import time

from pmutrace.analysis.stacks import Stacks
from pmutrace.cli import traces, warn
from pmutrace.cli.arguments import Parser
from pmutrace.cli.list_options import ListOptions
from pmutrace.errors import Error
from pmutrace.reporting import colour
from pmutrace.trace.reader import Loss, Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pmutrace._native.decode import Cursor
    from pmutrace.session.following import Follower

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
        help="a folder, a session or a perf.data file (default: the newest)",
    )
    parser.add_argument("-t", "--trace-path", metavar="DIR", help="LTTng's way to give TRACE")
    parser.add_argument(
        "-e", "--viewer", metavar="COMMAND", help="run this program on the trace's folder instead"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object per event")
    parser.add_argument(
        "-f", "--follow", action="store_true", help="print events as they are written, until recording stops"
    )
    parser.add_argument("--list-options", action=ListOptions, nargs=0, help="list these options")
    return parser


def run(args: argparse.Namespace) -> int:
    if args.trace is not None and args.trace_path is not None:
        raise Error("give either TRACE or --trace-path, not both")
    if args.viewer is not None:
        return _run_viewer(args)
    if args.follow and (growing := _growing(args)):
        return _follow(*growing, args.json)
    trace = Reader(_path(args))
    _print(trace, trace.cursor(), args.json)
    _report_losses(trace.losses)
    traces.report_notes(trace.notes)
    if skipped := next((part.env["skipped_hits"] for part in trace.parts if "skipped_hits" in part.env), 0):
        number = f"up to {skipped}" if isinstance(skipped, int) else "an unknown number of"
        warn(f"the kernel skipped {number} tracepoint hits that came while it handled another")
    return traces.report_damage(trace.damage)


def _path(args: argparse.Namespace) -> str:
    return traces.locate(args.trace) if args.trace_path is None else str(args.trace_path)


def _print(trace: Reader, cursor: Cursor, as_json: bool) -> None:
    cursor.name_stacks(Stacks(trace))
    by_part = [_origin(part.env) for part in trace.parts]
    origins = tuple(by_part[stream.part] for stream in trace.streams)
    coloured = colour.is_wanted()
    while lines := cursor.json() if as_json else cursor.text(origins, coloured):
        sys.stdout.buffer.write(lines)
    sys.stdout.flush()
    trace.finish(cursor)


def _run_viewer(args: argparse.Namespace) -> int:
    if args.json or args.follow or not (words := args.viewer.split()):
        raise Error("--viewer takes a command, and goes with neither --json nor --follow")
    try:
        os.execvp(words[0], [*words, _path(args)])
    except OSError as error:
        raise Error(f"cannot run the viewer {words[0]!r}: {error.strerror}") from None


def _growing(args: argparse.Namespace) -> tuple[Follower, Callable[[], bool]] | None:
    """A follower for the trace and its test of growth, or None if nothing records to the trace."""
    from pmutrace.session import following, state

    if args.trace_path is None and (args.trace in state.names() or (not args.trace and state.current_name())):
        session = state.load(args.trace)
        if args.trace or session.active or not session.runs:
            return following.of_session(session)
    given = args.trace_path or args.trace
    if given and not os.path.exists(given):
        return following.of_folder(given)  # A session makes its folder when it starts.
    return following.of_folder(_path(args))


def _follow(follower: Follower, is_growing: Callable[[], bool], as_json: bool) -> int:
    import signal

    # Unwind on SIGTERM too, so that the follower removes its files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    lost, status, printed_time = 0, 0, None
    with follower:
        for batch in follower.batches(is_growing, warn):
            cursor = batch.cursor()
            cursor.printed_time = printed_time
            _print(batch.trace, cursor, as_json)
            printed_time = cursor.printed_time
            status |= traces.report_damage(batch.trace.damage)
            if follower.lost > lost:
                warn(f"the tracer lost {_amount(follower.lost - lost, 0)}")
                lost = follower.lost
    if follower.lost > lost:
        warn(f"the tracer lost {_amount(follower.lost - lost, 0)}")
    if follower.has_missed_files:
        warn("some events were not shown, as their files were removed early or could not be read")
    return status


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
    return " and ".join(
        f"{count} {noun}{'s' if count > 1 else ''}" for noun, count in counts.items() if count
    )


def _report_losses(losses: list[Loss]) -> None:
    for loss in losses[:_LOSSES_SHOWN]:
        when = ""
        if loss.begin is not None and loss.end is not None:
            when = f" between {_time_of_day(loss.begin)} and {_time_of_day(loss.end)}"
        warn(f"the tracer lost {_amount(loss.events, loss.packets)}{when} in {loss.path}")
    if len(losses) > 1:
        total = _amount(sum(loss.events for loss in losses), sum(loss.packets for loss in losses))
        warn(f"the tracer lost {total} in all, in {len(losses)} places")
