"""``pmutrace start``: begin recording."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, warn
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("start", "pmutrace start && ./workload && pmutrace stop")
    parser.add_session_argument()
    return parser


def run(args: argparse.Namespace) -> int:
    mi.put(sessions={})
    with state.Lock():
        session = state.load(args.session)
        mi.put(sessions={"session": {"name": session.name, "enabled": session.active}})
        if session.active:
            if problems := lifecycle.problems(session):
                raise Error(f"{problems[0]}; run 'pmutrace stop', then start again")
            warn(f"session {session.name} has already started")
            return 0
        for warning in lifecycle.start(session):
            warn(warning)
        mi.put(sessions={"session": {"name": session.name, "enabled": True}})
    print(f"Tracing started for session {session.name}")
    return 0
