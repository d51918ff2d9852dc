"""``pmutrace snapshot record``: save what a snapshot session's buffers hold."""

from __future__ import annotations

import argparse
import os

from pmutrace.cli import lttng, warn
from pmutrace.errors import EXIT_PARTIAL, Error, UsageError
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("snapshot", "pmutrace snapshot record --name slow-request")
    parser.add_argument("action", metavar="record")
    parser.add_session_option()
    parser.add_argument("-n", "--name", default="snapshot", help="how the snapshot's folder name begins")
    parser.refuse("the channels' buffer sizes bound a snapshot", "-m", "--max-size")
    parser.refuse("snapshots are written to the session's folder", "-C", "--ctrl-url", "-D", "--data-url")
    parser.add_argument("url", nargs="?", help=argparse.SUPPRESS)
    return parser


def run(args: argparse.Namespace) -> int:
    if args.action in ("add-output", "list-output", "del-output") or args.url:
        what = f"snapshot {args.action}{' URL' * (args.action == 'record')}"
        raise Error(f"LTTng's '{what}' is not supported: choose the folder with 'create --output'")
    if args.action != "record":
        raise UsageError(f"unknown action {args.action!r}: run 'pmutrace snapshot record'")
    with state.Lock():
        session = state.load(args.session)
        folder, warnings = lifecycle.snapshot(session, args.name)
    for warning in warnings:
        warn(warning)
    if not any("metadata" in files for _, _, files in os.walk(folder)):
        warn("the snapshot is empty: no enabled event was hit since the last 'start'")
    print(f"Snapshot of session {session.name} written to {folder}")
    return EXIT_PARTIAL if warnings else 0
