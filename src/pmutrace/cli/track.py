"""``pmutrace track`` and ``untrack``: choose the processes that a session records."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, values, warn
from pmutrace.control.settings import USER
from pmutrace.errors import Error
from pmutrace.session import lttng_names, state, trackers

_HELP = {
    "pid": "processes, by the pids that ps shows",
    "uid": "users, by name or id",
    "gid": "groups, by name or id",
}


def parser(command: str = "track") -> lttng.SessionParser:
    parser = lttng.SessionParser(
        command,
        f"pmutrace {command} -k --pid 1234,1240\npmutrace {command} -u --vuid www-data\n"
        f"pmutrace {command} -u --pid --all",
        notes="A new session records every process. After the first 'track', it records only\n"
        "the tracked ones.",
    )
    parser.add_session_option()
    parser.add_domains()
    for flags in (("--pid", "-p"), ("--vpid",), *((f"--{name}",) for name in trackers.IDS)):
        is_pid = "pid" in flags[0]
        parser.add_argument(
            *flags,
            metavar="PIDS" if is_pid else "IDS",
            nargs="?",
            const=(),
            action="extend",
            type=values.pids if is_pid else values.names,
            help=_HELP[flags[0][-3:]],
        )
    parser.add_argument("-a", "--all", action="store_true", help="every process, user or group")
    return parser


def run(args: argparse.Namespace, tracking: bool = True) -> int:
    domain = lttng.domain_of(args)
    given = {
        name: words for name in ("pid", "vpid", *trackers.IDS) if (words := getattr(args, name)) is not None
    }
    if not given or any(bool(words) == args.all for words in given.values()):
        raise Error("give either --pid PID[,PID]... or --pid --all, or the same with --vuid or --vgid")
    lines, trees = [], {}
    with state.Lock():
        old = new = state.load(args.session)
        for name, words in given.items():
            ids = tuple(trackers.id_of(name, str(word)) for word in words)
            tracked = trackers.tracked(new, domain, name)
            new = trackers.with_tracked(new, domain, name, _edited(tracked, ids, tracking, name))
            label = "PID" if "pid" in name else name.upper()
            for each in ids or [None]:
                if each is not None and not tracking and each not in (tracked or ()):
                    warn(f"{label.lower()} {each} was not tracked")
                else:
                    lines.append(f"All {label}s" if each is None else f"{label} {each}")
            kinds = [{"id" if str(word).isdecimal() else "name": word} for word in words] or [{"all": True}]
            trees["vpid" if (name, domain) == ("pid", USER) else name] = [
                {"type": kind, "success": True} for kind in kinds
            ]
        lttng.store(old, new)
    mi.put(process_attr_trackers=lttng_names.trackers(trees))
    for line in lines:
        print(f"{line} {'tracked' if tracking else 'untracked'} in session {old.name}")
    return 0


def _edited(
    tracked: tuple[int, ...] | None, ids: tuple[int, ...], tracking: bool, name: str
) -> tuple[int, ...] | None:
    """The tracked ids after the change. None means all, and so does an empty `ids`."""
    if not ids:
        return None if tracking else ()
    if tracking:
        return tuple(sorted({*(tracked or ()), *ids}))
    if tracked is None:
        raise Error(f"every process is tracked: run 'untrack --{name} --all', then track those that you want")
    return tuple(each for each in tracked if each not in ids)
