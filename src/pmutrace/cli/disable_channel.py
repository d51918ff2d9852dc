"""``pmutrace disable-channel``: turn channels off, keeping their settings."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, values
from pmutrace.session import edits, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("disable-channel", "pmutrace disable-channel -k big")
    parser.add_argument("names", metavar="CHANNEL[,CHANNEL]...", type=values.names)
    parser.add_session_option()
    parser.add_domains()
    return parser


def run(args: argparse.Namespace) -> int:
    domain = lttng.domain_of(args)
    with state.Lock():
        old = new = state.load(args.session)
        for name in args.names:
            new = new.with_channel(edits.known_channel(old, domain, name)._replace(enabled=False))
        lttng.store(old, new)
    mi.put(channels={"channel": [{"name": name, "enabled": False, "success": True} for name in args.names]})
    for name in args.names:
        print(f"{lttng.TITLES[domain]} channel {name} disabled for session {new.name}")
    return 0
