"""``pmutrace create``: make a session, and make it the current one."""

from __future__ import annotations

import argparse
import time

from pmutrace.cli.lttng import SessionParser
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> SessionParser:
    parser = SessionParser("create", "pmutrace create demo --output /tmp/demo")
    parser.add_argument("name", metavar="SESSION", nargs="?", help="its name (default: auto-DATE-TIME)")
    parser.add_argument("-o", "--output", metavar="DIR", help="its folder (default: in ~/pmutrace-traces)")
    parser.add_argument("-U", "--set-url", metavar="file://DIR", help="the same as --output DIR")
    parser.add_argument(
        "--snapshot", action="store_true", help="keep the newest events, for 'snapshot record'"
    )
    parser.refuse("traces are written to a local folder", "--live", "-C", "--ctrl-url", "-D", "--data-url")
    parser.refuse("a session always has a folder", "--no-output")
    parser.refuse("a trace survives its program's crash as it is", "--shm-path")
    return parser


def run(args: argparse.Namespace) -> int:
    folder = args.output
    if args.set_url is not None:
        if folder is not None or not args.set_url.startswith(("file://", "/")):
            raise Error("--set-url takes only file://DIR, in place of --output: traces are local")
        folder = args.set_url.removeprefix("file://")
    with state.Lock():
        name = _free_name() if args.name is None else args.name.strip()
        session = lifecycle.create(name, folder, args.snapshot)
    print(f"Session {name} created.")
    print(f"{'Snapshots' if args.snapshot else 'Traces'} will be written to {session.output}")
    return 0


def _free_name() -> str:
    taken, now = state.names(), time.strftime("%Y%m%d-%H%M%S")
    names = (f"auto{number or ''}-{now}" for number in range(len(taken) + 1))
    return next(name for name in names if name not in taken)
