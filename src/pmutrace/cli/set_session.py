"""``pmutrace set-session``: choose the session that other commands act on."""

from __future__ import annotations

import argparse

from pmutrace.cli import mi
from pmutrace.cli.lttng import SessionParser
from pmutrace.session import state


def parser() -> SessionParser:
    parser = SessionParser("set-session", "pmutrace set-session demo")
    parser.add_argument("name", metavar="SESSION")
    return parser


def run(args: argparse.Namespace) -> int:
    with state.Lock():
        name = state.chosen_name(args.name)
        state.set_current(name)
    mi.put(sessions={"session": {"name": name}})
    print(f"Session set to {name}")
    return 0
