"""``pmutrace destroy``: stop sessions and forget them."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, mi_trees, stop, warn
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("destroy", "pmutrace destroy demo", notes="No trace is ever deleted.")
    parser.add_session_argument()
    parser.add_argument("-a", "--all", action="store_true", help="all your sessions")
    parser.add_argument("-n", "--no-wait", action="store_true", help="no effect: the trace is always whole")
    return parser


def run(args: argparse.Namespace) -> int:
    if args.all and args.session:
        raise Error("give either a session or --all")
    mi.put(sessions={"session": (done := list[object]())})
    with state.Lock():
        for name in state.names() if args.all else [state.chosen_name(args.session)]:
            try:
                session = state.load(name)
            except Error as error:
                warn(str(error))
                state.forget(name)
            else:
                if session.active:
                    stop.halt(session, keep_buffers=False)
                if chunk := lifecycle.destroy(state.load(name)):
                    print(f"Trace chunk archive for session {name} is now readable at {chunk}")
                done.append(mi_trees.session(session))
            print(f"Session {name} destroyed")
        lifecycle.sweep()
    return 0
