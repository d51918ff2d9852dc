"""``pmutrace rotate``: archive what a session has recorded so far."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, warn
from pmutrace.errors import EXIT_PARTIAL
from pmutrace.session import rotation, state


def parser() -> lttng.SessionParser:
    notes = (
        "The chunk goes to archives/ in the session's folder. It is a complete trace,\nand you may move it."
    )
    parser = lttng.SessionParser("rotate", "pmutrace rotate", notes=notes)
    parser.add_session_argument()
    parser.add_no_wait()
    return parser


def run(args: argparse.Namespace) -> int:
    with state.Lock():
        session, warnings = rotation.rotate(state.load(args.session))
    for warning in warnings:
        warn(warning)
    location = {"local": {"absolute_path": (chunk := rotation.last_chunk(session))}}
    mi.put(rotation={"session_name": session.name, "state": "COMPLETED", "location": location})
    print(f"Trace chunk archive for session {session.name} is now readable at {chunk}")
    return EXIT_PARTIAL if warnings else 0
