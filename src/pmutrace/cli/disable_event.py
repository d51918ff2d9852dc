"""``pmutrace disable-event``: turn rules off, keeping their settings."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, values
from pmutrace.errors import Error
from pmutrace.session import edits, state

_KINDS = ("tracepoint", "syscall", "probe", "function", "userspace-probe", "gc")


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("disable-event", "pmutrace disable-event -k sched_waking")
    add = parser.add_argument
    add(
        "names",
        metavar="NAME[,NAME]...",
        nargs="?",
        type=values.names,
        help="the names or globs that were enabled",
    )
    parser.add_session_option()
    add("-c", "--channel", metavar="NAME", type=values.name, help="the channel (default: channel0)")
    parser.add_domains(python=True)
    add("-a", "--all-events", "--all", action="store_true", help="all the channel's events")
    for kind in _KINDS:
        add(f"--{kind}", dest="kinds", action="append_const", const=kind, help=f"only {kind} rules")
    return parser


def run(args: argparse.Namespace) -> int:
    domain = lttng.domain_of(args)
    kinds = ("logging",) if args.python else tuple(args.kinds or (*_KINDS, "spec", "statedump"))
    if bool(args.names) == (args.all_events or kinds == ("gc",)):
        raise Error("give either names or --all-events")
    with state.Lock():
        old = state.load(args.session)
        name = args.channel or (edits.LOGGING_CHANNEL if args.python else None)
        channel = edits.known_channel(old, domain, edits.channel_for_rules(old, domain, name).name)
        for event in args.names or [None]:
            channel = edits.disable_rules(channel, event, kinds)
        lttng.store(old, old.with_channel(channel))
    events = [{"name": event, "enabled": False, "success": True} for event in args.names or ["*"]]
    mi.put(channel={"name": channel.name, "events": {"event": events}})
    title = "Python" if args.python else lttng.TITLES[domain]
    for event in args.names or ["*"]:
        print(f"{title} event {event} disabled in channel {channel.name}")
    return 0
