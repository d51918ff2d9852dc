"""The part of ``pmutrace list`` that works as ``lttng list`` does."""

from __future__ import annotations

import argparse
import sys

from pmutrace.cli import lttng, mi, mi_trees, status, values, warn
from pmutrace.cli.arguments import Parser
from pmutrace.cli.list_options import ListOptions
from pmutrace.control import levels, listings
from pmutrace.errors import Error
from pmutrace.events import catalog
from pmutrace.events.machine import Machine
from pmutrace.session import lttng_names, state


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("-c", "--channel", metavar="NAME", type=values.name, help="show only this channel of a session")
    add("-d", "--domain", action="store_true", help="show only the domains of a session")
    add("-p", "--python", action="store_true", help="show a session's rules for Python's logging")
    add("--list-options", action=ListOptions, nargs=0, help="list these options")
    for reason, flags in (
        ("a program declares an event's fields when it first writes it; see 'view'", ("-f", "--fields")),
        (lttng.NO_JAVA, ("-j", "--jul", "-l", "--log4j")),
    ):
        add(*flags, action=lttng.Refuse, const=reason, nargs=0, help=argparse.SUPPRESS)


def run(args: argparse.Namespace, name: str, sessions: list[str]) -> bool:
    """Answer the command line if it is in LTTng's form. Returns whether it was."""
    chosen = {"KERNEL": args.kernel, "UST": args.userspace, lttng_names.PYTHON: args.python}
    types = [each for each, is_chosen in chosen.items() if is_chosen]
    if (name in sessions and not args.json) or args.channel or (name and mi.is_on()):
        mi.put(sessions={})
        status.show(state.load(name or None), types, args.channel, args.domain)
    elif args.python:
        mi.put(domains={"domain": {"type": lttng_names.PYTHON, "buffer_type": "PER_PID", "pids": {}}})
        warn("loggers cannot be listed from outside their programs: 'enable-event -p --all' records them all")
    elif not mi.is_on():
        if not (name or args.json or args.kernel or args.syscall):
            _say_what_is_listed(args.userspace, sessions)
        return False
    elif types:
        mi.put(domains={"domain": [_kernel(args.syscall) if each == "KERNEL" else _user() for each in types]})
    else:
        mi.put(sessions={"session": list(map(mi_trees.session, state.readable()))})
    return True


def _say_what_is_listed(of_programs: bool, sessions: list[str]) -> None:
    if of_programs:
        note = "of running programs, only those that 'pmutrace run' or 'record' started can be listed"
    else:
        note = "this lists events, and then the sessions' names; 'pmutrace status --all' shows sessions"
    if sessions:
        print(f"pmutrace: {note}", file=sys.stderr)


def _kernel(of_syscalls: bool) -> object:
    from pmutrace.kernel.tracepoints import event_name

    problems: list[str] = []
    entries = catalog.entries(Machine(), problems, (catalog.SYSCALL if of_syscalls else catalog.TRACEPOINT,))
    if problems and not entries:
        raise Error(problems[0])
    kind = "SYSCALL" if of_syscalls else "TRACEPOINT"
    names = (each.name if of_syscalls else event_name(*each.name.split(":", 1)) for each in entries)
    events = [{"name": name, "type": kind} for name in names]
    return {"type": "KERNEL", "buffer_type": "GLOBAL", "events": {"event": events}}


def _user() -> object:
    programs: dict[tuple[int, str], list[object]] = {}
    for each in listings.running():
        event = {"name": each.name, "type": "TRACEPOINT", "loglevel": levels.name(each.level)}
        programs.setdefault((each.pid, each.program), []).append(event)
    pids = [
        {"id": pid, "name": name, "events": {"event": events}} for (pid, name), events in programs.items()
    ]
    return {"type": "UST", "buffer_type": "PER_PID", "pids": {"pid": pids}}
