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
    add(
        "-f",
        "--fields",
        action="store_true",
        help="with -u, list the fields of running programs' tracepoints",
    )
    add(
        "-j",
        "--jul",
        "-l",
        "--log4j",
        action=lttng.Refuse,
        const=lttng.NO_JAVA,
        nargs=0,
        help=argparse.SUPPRESS,
    )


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
    elif args.fields and args.userspace and not mi.is_on():
        if name or args.json or args.kernel or args.syscall or args.raw_dump:
            raise Error(
                "-u --fields takes no pattern, and cannot go with -k, --syscall, --json or --raw-dump"
            )
        _print_fields()
    elif not mi.is_on():
        if not (name or args.json or args.kernel or args.syscall):
            _say_what_is_listed(args.userspace, sessions)
        return False
    elif types:
        domains = [_kernel(args.syscall) if each == "KERNEL" else _user(args.fields) for each in types]
        mi.put(domains={"domain": domains})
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


def _fields(tracepoint: listings.Tracepoint) -> tuple[listings.Field, ...]:
    """Its fields in the order in which LTTng lists them: the last one first."""
    if tracepoint.fields is None:
        warn(f"the fields of {tracepoint.name} are not known: an older pmutrace started {tracepoint.pid}")
    return (tracepoint.fields or ())[::-1]


def _print_fields() -> None:
    print("UST events:\n-------------")
    pid = None
    for each in listings.running():
        if each.pid != pid:
            pid = each.pid
            print(f"\nPID: {pid} - Name: {each.program}")
        print(f"      {each.name} (loglevel: {levels.name(each.level)} ({each.level})) (type: tracepoint)")
        for field in _fields(each):
            mark = " [no write]" if field.is_only_for_filters else ""
            print(f"        field: {field.name} ({field.type}){mark}")
    if pid is None:
        print("None")
        warn("of running programs, only those that 'pmutrace run' or 'record' started can be listed")


def _field_tree(field: listings.Field) -> object:
    kind = "OTHER" if field.type == "unknown" else field.type.upper()
    return {"name": field.name, "type": kind, "nowrite": int(field.is_only_for_filters)}


def _user(with_fields: bool) -> object:
    programs: dict[tuple[int, str], list[object]] = {}
    for each in listings.running():
        event: dict[str, object] = {
            "name": each.name,
            "type": "TRACEPOINT",
            "loglevel": levels.name(each.level),
        }
        if with_fields:
            event["event_fields"] = {"event_field": list(map(_field_tree, _fields(each)))}
        programs.setdefault((each.pid, each.program), []).append(event)
    pids = [
        {"id": pid, "name": name, "events": {"event": events}} for (pid, name), events in programs.items()
    ]
    return {"type": "UST", "buffer_type": "PER_PID", "pids": {"pid": pids}}
