"""``pmutrace track`` and ``untrack``: choose the processes that a session records."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, values, warn
from pmutrace.control.settings import KERNEL, Scope
from pmutrace.errors import Error
from pmutrace.session import state


def parser(command: str = "track") -> lttng.SessionParser:
    parser = lttng.SessionParser(
        command,
        f"pmutrace {command} -k --pid 1234,1240\npmutrace {command} -u --pid --all",
        notes="A new session records every process; the first 'track' narrows it to those named.",
    )
    parser.add_session_option()
    parser.add_domains()
    parser.add_argument(
        "-p",
        "--pid",
        "--vpid",
        metavar="PIDS",
        nargs="?",
        const=(),
        action="extend",
        type=values.pids,
        help="as ps shows them",
    )
    parser.add_argument("-a", "--all", action="store_true", help="every process")
    parser.refuse("processes are tracked by pid alone", "--uid", "--vuid", "--gid", "--vgid")
    return parser


def run(args: argparse.Namespace, tracking: bool = True) -> int:
    domain = lttng.domain_of(args)
    if args.pid is None or bool(args.pid) == args.all:
        raise Error("give either --pid PID[,PID]... or --pid --all")
    with state.Lock():
        old = state.load(args.session)
        scope = Scope(_edited(tracked := old.scope(domain).pids, tuple(args.pid), tracking))
        new = old._replace(kernel_scope=scope) if domain == KERNEL else old._replace(user_scope=scope)
        lttng.store(old, new)
    for pid in args.pid or [None]:
        if pid and not tracking and pid not in (tracked or ()):
            warn(f"pid {pid} was not tracked")
        else:
            what = f"PID {pid}" if pid else "All PIDs"
            print(f"{what} {'tracked' if tracking else 'untracked'} in session {old.name}")
    return 0


def _edited(tracked: tuple[int, ...] | None, pids: tuple[int, ...], tracking: bool) -> tuple[int, ...] | None:
    if not pids:
        return None if tracking else ()
    if tracking:
        return tuple(sorted({*(tracked or ()), *pids}))
    if tracked is None:
        raise Error("every process is tracked: run 'untrack --pid --all', then track those that you want")
    return tuple(pid for pid in tracked if pid not in pids)
