"""``pmutrace create``: make a session, and make it the current one."""

from __future__ import annotations

import argparse
import time

from pmutrace.cli import mi, mi_trees, warn
from pmutrace.cli.lttng import NO_NETWORK, SessionParser
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> SessionParser:
    parser = SessionParser("create", "pmutrace create demo --output /tmp/demo")
    parser.add_argument("name", metavar="SESSION", nargs="?", help="its name (default: auto-DATE-TIME)")
    parser.add_argument("-o", "--output", metavar="DIR", help="its folder (default: in ~/pmutrace-traces)")
    parser.add_argument("-U", "--set-url", metavar="file://DIR", help="the same as --output DIR")
    parser.add_argument(
        "--snapshot", action="store_true", help="keep only the newest events, for 'snapshot record'"
    )
    parser.add_argument("--no-output", action="store_true", help="like --snapshot, but with no folder yet")
    parser.add_argument("--no-consumer", action="store_true", help="no effect")
    parser.add_argument("--shm-path", metavar="DIR", help="no effect: a trace survives its program's crash")
    parser.refuse("there is no relay daemon; 'view --follow' prints events as they come", "--live")
    parser.refuse(NO_NETWORK, "-C", "--ctrl-url", "-D", "--data-url")
    return parser


def run(args: argparse.Namespace) -> int:
    folder = args.output
    if args.set_url is not None:
        if folder is not None or not args.set_url.startswith(("file://", "/")):
            raise Error("--set-url takes only file://DIR, in place of --output: " + NO_NETWORK)
        folder = args.set_url.removeprefix("file://")
    if args.no_output and folder is not None:
        raise Error("choose one of --no-output and --output")
    with state.Lock():
        name = _free_name() if args.name is None else args.name.strip()
        session = lifecycle.create(name, folder, args.snapshot, not args.no_output)
    if args.shm_path is not None:
        warn("nothing is written to --shm-path: a trace survives its program's crash in its own folder")
    mi.put(session=mi_trees.session(session))
    print(f"Session {name} created.")
    if session.has_output:
        print(f"{'Snapshots' if args.snapshot else 'Traces'} will be written to {session.output}")
    return 0


def _free_name() -> str:
    taken, now = state.names(), time.strftime("%Y%m%d-%H%M%S")
    names = (f"auto{number or ''}-{now}" for number in range(len(taken) + 1))
    return next(name for name in names if name not in taken)
