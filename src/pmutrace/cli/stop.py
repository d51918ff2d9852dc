"""``pmutrace stop``: end recording, and finish the trace."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, summary, warn
from pmutrace.control.settings import failures_in
from pmutrace.errors import EXIT_PARTIAL
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("stop", "pmutrace stop && pmutrace view")
    parser.add_session_argument()
    parser.add_no_wait()
    return parser


def run(args: argparse.Namespace) -> int:
    mi.put(sessions={})
    with state.Lock():
        session = state.load(args.session)
        mi.put(sessions={"session": {"name": session.name, "enabled": False}})
        if not session.active:
            warn(f"session {session.name} is not recording")
            return 0
        return 0 if stop_and_report(session, keep_buffers=True) else EXIT_PARTIAL


def stop_and_report(session: state.Session, keep_buffers: bool) -> bool:
    """Stop a session and print its summary. Returns whether the trace is complete."""
    tallies, problems = lifecycle.stop(session, keep_buffers)
    print(f"Tracing stopped for session {session.name}")
    summary.show(tallies)
    for problem in problems:
        warn(problem)
    return not failures_in(problems)
