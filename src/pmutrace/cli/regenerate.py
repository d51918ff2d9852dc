"""``pmutrace regenerate``: correct a trace's time of day, or list its processes again."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi
from pmutrace.errors import Error, UsageError
from pmutrace.session import state
from pmutrace.session.recorder_process import RecorderProcess
from pmutrace.trace import clock

_NOTES = """\
metadata: correct the trace's time of day after the system's clock was set.
The files are corrected at the next stop, rotation or snapshot.
statedump: list the processes in the kernel's trace again."""


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("regenerate", "pmutrace regenerate statedump", notes=_NOTES)
    parser.add_actions("metadata", "statedump")
    parser.add_session_option()
    return parser


def run(args: argparse.Namespace) -> int:
    if args.action not in ("metadata", "statedump"):
        raise UsageError(f"unknown action {args.action!r}: choose metadata or statedump")
    mi.put(regenerate_action={"name": args.action})
    return regenerate(args.action, args.session)


def regenerate(what: str, name: str | None) -> int:
    with state.Lock():
        session = state.load(name)
        if not session.active:
            raise Error(f"session {session.name} is not recording: run 'pmutrace start'")
        if what == "metadata":
            state.save(session._replace(clock=clock.measure(), has_new_clock=True))
        elif session.kernel_run:
            RecorderProcess(session.kernel_run).dump_state()
    title = "Metadata" if what == "metadata" else "State dump"
    print(f"{title} successfully regenerated for session {session.name}")
    return 0
