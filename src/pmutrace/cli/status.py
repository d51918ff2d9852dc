"""``pmutrace status``: show a session's settings and health."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pmutrace.cli import lttng, mi, mi_trees
from pmutrace.control import levels
from pmutrace.control.settings import USER, Channel, Context, Rule
from pmutrace.errors import Error
from pmutrace.session import lifecycle, lttng_names, recorder_process, state


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("status", "pmutrace status --all")
    parser.add_session_or_all()
    return parser


def run(args: argparse.Namespace) -> int:
    if not args.all:
        show(state.load(args.session))
        return 0
    mi.put(sessions={"session": [mi_trees.whole_session(each, [], None, False) for each in state.readable()]})
    if mi.is_on():
        return 0
    for name in state.names():
        try:
            show(state.load(name))
        except Error as error:
            print(f"Session {name}: {error}")
    return 0


def show(
    session: state.Session,
    types: Sequence[str] = (),
    only_channel: str | None = None,
    only_domains: bool = False,
) -> None:
    """Print a session. `types` are LTTng's names for the domains to show, and by default all are shown."""
    if only_channel is not None and all(each.name != only_channel for each in session.channels):
        raise Error(f"unknown channel {only_channel!r} in session {session.name}")
    if mi.is_on():
        mi.put(sessions={"session": mi_trees.whole_session(session, list(types), only_channel, only_domains)})
    mode = "active" if session.active else "inactive"
    if session.is_snapshot:
        mode += " snapshot"
    print(f"Session {session.name}: [{mode}]")
    print(f"  Output: {session.output if session.snapshot_output else 'none'}")
    if session.kernel_run and (pid := recorder_process.pid_of(session.kernel_run.token)):
        print(f"  Kernel recorder: pid {pid}")
    for amount, unit in ((session.rotation.period, "us"), (session.rotation.size, "bytes")):
        if amount:
            print(f"  Rotation: every {amount} {unit}")
    for problem in lifecycle.problems(session):
        print(f"  Warning: {problem}; 'pmutrace stop' or 'pmutrace destroy' clears this")
    for domain, name in lttng_names.DOMAINS.items():
        is_wanted = not types or name in types or (domain == USER and lttng_names.PYTHON in types)
        if is_wanted and session.channels_of(domain):
            _show_domain(session, domain, only_channel, only_domains)


def _show_domain(session: state.Session, domain: str, only_channel: str | None, only_domains: bool) -> None:
    sets = {"pid": session.scope(domain).pids}
    sets |= {each.attribute: each.ids for each in session.trackers if each.domain == domain}
    texts = (
        f"{name}s: {'all' if ids is None else ', '.join(map(str, ids)) or 'none'}"
        for name, ids in sets.items()
    )
    print(f"\n  Domain {lttng.TITLES[domain]}, tracked {'; '.join(texts)}")
    for channel in () if only_domains else session.channels_of(domain):
        if only_channel in (None, channel.name):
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
    return _describe(rule.enabled, "sample" if rule.kind == "spec" else rule.kind, rule_details(rule))


def rule_details(rule: Rule) -> dict[str, object]:
    return {
        "at": rule.target,
        "filter": rule.filter,
        "excluding": ", ".join(rule.exclude),
        "level": _describe_levels(rule),
        "contexts": _texts(rule.contexts),
    }
