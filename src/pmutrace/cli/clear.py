"""``pmutrace clear``: throw away what sessions have recorded so far."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, mi_trees
from pmutrace.errors import Error
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("clear", "pmutrace clear demo", notes="Archives and snapshots stay.")
    parser.add_session_argument()
    parser.add_argument("-a", "--all", action="store_true", help="all your sessions")
    return parser


def run(args: argparse.Namespace) -> int:
    if args.all and args.session:
        raise Error("give either a session or --all")
    mi.put(sessions={"session": (done := list[object]())})
    with state.Lock():
        for name in state.names() if args.all else [args.session]:
            lifecycle.clear(session := state.load(name))
            done.append(mi_trees.session(session))
            print(f'Session "{session.name}" cleared')
    return 0
