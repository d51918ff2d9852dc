"""``pmutrace destroy``: stop sessions and forget them."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, mi_trees, stop, warn
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("destroy", "pmutrace destroy demo", notes="No trace is ever deleted.")
    parser.add_session_or_all()
    parser.add_no_wait()
    return parser


def run(args: argparse.Namespace) -> int:
    done: list[object] = []
    mi.put(sessions={"session": done})
    with state.Lock():
        for name in lttng.chosen_sessions(args):
            try:
                session = state.load(name)
            except Error as error:
                warn(str(error))
                state.forget(name)
            else:
                if session.active:
                    stop.stop_and_report(session, keep_buffers=False)
                if chunk := lifecycle.destroy(state.load(name)):
                    print(f"Trace chunk archive for session {name} is now readable at {chunk}")
                done.append(mi_trees.session(session))
            print(f"Session {name} destroyed")
        lifecycle.sweep()
    return 0
