"""``pmutrace remove-trigger``: remove a trigger."""

from __future__ import annotations

import argparse

from pmutrace.cli import list_triggers, lttng, mi, values
from pmutrace.session import state, triggers


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("remove-trigger", "pmutrace remove-trigger trigger0")
    parser.add_argument("name", metavar="NAME", type=values.name)
    parser.add_owner()
    return parser


def run(args: argparse.Namespace) -> int:
    with state.Lock():
        triggers.remove(trigger := triggers.find(args.name))
    mi.put(trigger=list_triggers.tree(trigger))
    print(f"Removed trigger `{trigger.name}`.")
    return 0
