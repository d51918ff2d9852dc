"""``pmutrace enable-event``: add rules to a channel, or turn them on again."""

from __future__ import annotations

import argparse
import os
import sys

from pmutrace.cli import lttng, mi, mi_trees, values, warn
from pmutrace.control import levels
from pmutrace.control.settings import KERNEL, Rule
from pmutrace.errors import EXIT_ERROR, EXIT_PARTIAL, Error
from pmutrace.session import edits, lttng_names, state

_PROBES = ("probe", "function", "userspace-probe")


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser(
        "enable-event",
        "pmutrace enable-event -k sched_switch,sched_waking\n"
        "pmutrace enable-event -k --syscall openat --filter '$ctx.procname == \"nginx*\"'\n"
        "pmutrace enable-event -k cpu-clock/freq=99/\n"
        "pmutrace enable-event -u 'web:*' --exclude web:health",
    )
    add = parser.add_argument
    add("names", metavar="NAME[,NAME]...", nargs="?", type=values.names, help="names or globs")
    parser.add_session_option()
    add("-c", "--channel", metavar="NAME", type=values.name, help="created if needed (default: channel0)")
    parser.add_domains(python=True)
    add("-a", "--all", action="store_true", help="all events")
    add("--tracepoint", action="store_true", help="tracepoints, and in the user domain spans (the default)")
    add("--syscall", action="store_true", help="entries and exits of system calls")
    add("--probe", metavar="SYMBOL", help="a kprobe")
    add("--function", metavar="SYMBOL", help="a kprobe on a kernel function's entry and return")
    add("--userspace-probe", metavar="PLACE", type=place, help="[elf:]PATH:SYMBOL or sdt:PATH:PROVIDER:NAME")
    add("--gc", action="store_true", help="with -u, garbage collections")
    add("-f", "--filter", metavar="EXPR", default="", help="only the events for which this is true")
    add(
        "-x",
        "--exclude",
        metavar="NAME[,NAME]...",
        type=values.names,
        action="extend",
        help="leave these out",
    )
    add("--loglevel", metavar="LEVEL", help="with -u or -p, this level and those more severe")
    add("--loglevel-only", metavar="LEVEL", help="with -u or -p, this level alone")
    return parser


def run(args: argparse.Namespace) -> int:
    domain = lttng.domain_of(args)
    rules = _rules(args, domain)
    done, refused = [], 0
    with state.Lock():
        old = state.load(args.session)
        name = args.channel or (edits.LOGGING_CHANNEL if args.python else None)
        channel = edits.channel_for_rules(old, domain, name)
        for rule in rules:
            try:
                changed = edits.enable_rule(channel, rule)
            except Error as error:
                print(f"pmutrace: event {rule.name}: {error}", file=sys.stderr)
                refused += 1
                continue
            if changed:
                channel = changed
                done.append(rule)
            else:
                warn(f"event {rule.name} is already enabled in channel {channel.name}")
        if done:
            lttng.store(old, old.with_channel(channel))
    mi.put(events={"event": [mi_trees.rule(rule._replace(filter="")) | mi_trees.DONE for rule in done]})
    title = "Python" if args.python else lttng.CAPITALIZED_TITLES[domain]
    for rule in done:
        what = "event" if rule.kind in ("tracepoint", "logging") else rule.kind
        print(f"{title} {what} {rule.name} created in channel {channel.name}")
    if not refused:
        return 0
    return EXIT_PARTIAL if refused < len(rules) else EXIT_ERROR


def place(text: str) -> str:
    """A probe's place, with its file's path made absolute, since `start` may run in another folder."""
    text = text.strip()
    prefix = text[:4] if text.startswith(("elf:", "sdt:")) else ""
    path, *names = text.removeprefix(prefix).rsplit(":", 2 if prefix == "sdt:" else 1)
    path = os.path.expanduser(path)
    return prefix + ":".join([os.path.abspath(path) if os.path.isfile(path) else path, *names])


def _rules(args: argparse.Namespace, domain: str) -> list[Rule]:
    given = {
        kind: getattr(args, kind.replace("-", "_")) for kind in ("tracepoint", "syscall", "gc", *_PROBES)
    }
    kinds = [kind for kind, value in given.items() if value]
    if len(kinds) > 1:
        raise Error(f"choose one of {' and '.join(f'--{kind}' for kind in kinds)}")
    kind = kinds[0] if kinds else "tracepoint"
    if kind != "tracepoint" and not (args.userspace if kind == "gc" else args.kernel):
        raise Error(f"--{kind} goes with {'-u' if kind == 'gc' else '-k'}")
    if args.all and args.names:
        raise Error("give either names or --all")
    names = args.names
    if not names and (args.all or kind == "gc"):
        names = ("*",)
    if not names or (kind in _PROBES and (args.all or len(names) > 1)):
        raise Error(
            "give the probe's event one name" if kind in _PROBES else "name some events, or give --all"
        )
    if args.exclude and not all("*" in name for name in names):
        raise Error("--exclude takes events out of a glob or --all")
    if args.filter:
        from pmutrace.syntax import filter

        filter.parse(args.filter)
    rule = Rule("", "logging" if args.python else kind, given[kind] if kind in _PROBES else "", args.filter)
    rules = [
        rule._replace(name=name, exclude=tuple(args.exclude or ()), levels=_levels(args)) for name in names
    ]
    if domain == KERNEL and args.all and not kinds:
        rules.append(rules[0]._replace(kind="syscall"))
    return [edits.translate_lttng_event(rule, domain) for rule in rules]


def _levels(args: argparse.Namespace) -> tuple[int, int] | None:
    if args.loglevel is None and args.loglevel_only is None:
        return None
    if args.kernel or args.gc:
        raise Error("--loglevel and --loglevel-only go with -u or -p: other events have no level")
    if args.loglevel is not None and args.loglevel_only is not None:
        raise Error("choose one of --loglevel and --loglevel-only")
    level = level_of(args.loglevel_only if args.loglevel is None else args.loglevel, args.python)
    if args.loglevel is None:
        return level, level
    return levels.at_least(level, args.python)


def level_of(text: str, is_python: bool) -> int:
    name = text.strip().upper()
    if is_python:
        known, name = lttng_names.PYTHON_LEVELS, name.removeprefix("PYTHON_")
    else:
        known = {each: number for number, each in enumerate(levels.NAMES)}
        name = name.removeprefix("LTTNG_UST_TRACEPOINT_LOGLEVEL_").removeprefix("TRACE_")
    if name in known:
        return known[name]
    if name.isdecimal() and len(name) < 10 and (is_python or int(name) in known.values()):
        return int(name)
    raise Error(f"{text!r} is not a {'Python' if is_python else 'tracepoint'} log level: {', '.join(known)}")
