"""``pmutrace status``: show a session's settings and health."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng
from pmutrace.control import levels
from pmutrace.control.settings import KERNEL, USER, Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.session import lifecycle, recorder_process, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("status", "pmutrace status --all")
    parser.add_session_argument()
    parser.add_argument("-a", "--all", action="store_true", help="all your sessions")
    return parser


def run(args: argparse.Namespace) -> int:
    if not args.all:
        _show(state.load(args.session))
        return 0
    for name in state.names():
        try:
            _show(state.load(name))
        except Error as error:
            print(f"Session {name}: {error}")
    return 0


def show_session(name: str) -> bool:
    """Show the session of this name, if there is one."""
    if name not in state.names():
        return False
    _show(state.load(name))
    return True


def _show(session: state.Session) -> None:
    mode = ("active" if session.active else "inactive") + " snapshot" * session.is_snapshot
    print(f"Session {session.name}: [{mode}]\n  Output: {session.output}")
    if session.kernel_run and (pid := recorder_process.pid_of(session.kernel_run.token)):
        print(f"  Kernel recorder: pid {pid}")
    for trouble in lifecycle.troubles(session):
        print(f"  Warning: {trouble}; 'pmutrace stop' or 'pmutrace destroy' clears this")
    for domain in (KERNEL, USER):
        pids = session.scope(domain).pids
        if channels := session.channels_of(domain):
            tracked = "all" if pids is None else ", ".join(map(str, pids)) or "none"
            print(f"\n  Domain {lttng.TITLES[domain]}, tracked pids: {tracked}")
        for channel in channels:
            print(f"    Channel {channel.name}: {_describe_channel(channel)}")
            if channel.contexts:
                print(f"      Contexts: {_texts(channel.contexts)}")
            for rule in channel.rules:
                print(f"      Event {rule.name}: {_describe_rule(rule)}")


def _texts(contexts: tuple[Context, ...]) -> str:
    return ", ".join(context.text for context in contexts)


def _describe(enabled: bool, kind: str, details: dict[str, object]) -> str:
    shown = "".join(f"; {label} {value}" for label, value in details.items() if value)
    return f"[{'enabled' if enabled else 'disabled'}] {kind}{shown}"


def _describe_channel(channel: Channel) -> str:
    details: dict[str, object] = {
        "buffer bytes": channel.buffer_size,
        "trace file bytes": channel.tracefile_size,
        "trace files": channel.tracefile_count,
    }
    return _describe(channel.enabled, "overwrite" if channel.overwrite else "discard", details)


def _describe_levels(rule: Rule) -> str:
    if not rule.levels:
        return ""
    lowest, highest = rule.levels
    least_severe = str(lowest) if rule.kind == "logging" else levels.name(highest)
    return least_severe if lowest == highest else f"{least_severe} and above"


def _describe_rule(rule: Rule) -> str:
    details: dict[str, object] = {
        "at": rule.target,
        "filter": rule.filter,
        "excluding": ", ".join(rule.exclude),
        "level": _describe_levels(rule),
        "contexts": _texts(rule.contexts),
    }
    return _describe(rule.enabled, "sample" if rule.kind == "spec" else rule.kind, details)
