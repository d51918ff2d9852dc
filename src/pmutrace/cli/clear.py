"""``pmutrace clear``: discard what sessions have recorded so far."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, mi_trees
from pmutrace.session import lifecycle, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("clear", "pmutrace clear demo", notes="Archives and snapshots are kept.")
    parser.add_session_or_all()
    return parser


def run(args: argparse.Namespace) -> int:
    done: list[object] = []
    mi.put(sessions={"session": done})
    with state.Lock():
        for name in lttng.chosen_sessions(args):
            lifecycle.clear(session := state.load(name))
            done.append(mi_trees.session(session))
            print(f'Session "{session.name}" cleared')
    return 0
