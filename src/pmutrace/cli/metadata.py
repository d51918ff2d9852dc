"""``pmutrace metadata regenerate``: LTTng's old name for ``regenerate metadata``."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, regenerate
from pmutrace.errors import UsageError


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("metadata", "pmutrace metadata regenerate")
    parser.add_actions("regenerate")
    parser.add_session_option()
    return parser


def run(args: argparse.Namespace) -> int:
    if args.action != "regenerate":
        raise UsageError(f"unknown action {args.action!r}: run 'pmutrace regenerate metadata'")
    mi.put(metadata_action={"name": args.action})
    return regenerate.regenerate("metadata", args.session)
