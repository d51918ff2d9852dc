"""``pmutrace load``: make sessions from the files that pmutrace or LTTng has saved."""

from __future__ import annotations

import argparse
import os

from pmutrace.cli import lttng, mi, stop, warn
from pmutrace.errors import Error
from pmutrace.session import edits, lifecycle, loading, output, programs, saving, state
from pmutrace.session.state import Session

_SYSTEM_FOLDER = "/etc/lttng/sessions"


def parser() -> lttng.SessionParser:
    notes = "A session that was recording when it was saved is started."
    parser = lttng.SessionParser("load", "pmutrace load -i settings demo", notes=notes)
    add = parser.add_argument
    add("session", metavar="SESSION", nargs="?", help="the session (default: all)")
    add("-a", "--all", action="store_true", help="all the sessions that are found")
    add("-i", "--input-path", metavar="PATH", help="a file or a folder (default: ~/.lttng/sessions)")
    add("-f", "--force", action="store_true", help="destroy sessions of the same names first")
    add("--override-url", metavar="DIR", help="another folder for the trace")
    add("--override-name", metavar="NAME", help="another name for SESSION")
    return parser


def run(args: argparse.Namespace) -> int:
    only = None if args.all else args.session
    if args.override_name is not None and not only:
        raise Error("--override-name needs one SESSION")
    overrides = {"name": args.override_name, "url": args.override_url}
    path = args.input_path and output.absolute(args.input_path)
    mi.put(load={"session": {"name": only or "*"}, "path": path, "overrides": overrides})
    sessions = _find(path, only, args)
    with state.Lock():
        sessions = _checked(sessions, args.force)
        programs.prepare()
        for session in sessions:
            if session.name in state.names():
                if (old := state.load(session.name)).active:
                    stop.stop_and_report(old, keep_buffers=False)
                lifecycle.destroy(state.load(session.name))
            state.save(session._replace(active=False))
        if len(sessions) == 1 and not state.current_name():
            state.set_current(sessions[0].name)
        for session in sessions:
            for warning in lifecycle.start(state.load(session.name)) if session.active else ():
                warn(warning)
    print(
        f"Session {only} has been loaded successfully"
        if only
        else "All sessions have been loaded successfully"
    )
    return 0


def _find(path: str | None, only: str | None, args: argparse.Namespace) -> list[Session]:
    places = [path] if path else list(filter(os.path.isdir, (saving.default_folder(), _SYSTEM_FOLDER)))
    folder = args.override_url and lttng.local_folder(args.override_url)
    found: list[Session] = []
    for place in places:
        files = [place]
        if os.path.isdir(place):
            files = [f"{place}/{name}" for name in sorted(os.listdir(place)) if name.endswith(saving.SUFFIX)]
            if (likeliest := f"{place}/{only}{saving.SUFFIX}") in files:
                files.insert(0, likeliest)
        for file in files:
            found += loading.read(file, only, args.override_name, folder)
            if only and found:
                return found[:1]
    if only:
        raise Error(f"no session called {only!r} is saved in {path or saving.default_folder()}")
    if not found:
        warn(f"no session is saved in {path or saving.default_folder()}")
    return found


def _checked(sessions: list[Session], force: bool) -> list[Session]:
    """Check the sessions before anything is changed, and give a new folder to each that needs one."""
    names, checked = {each.name for each in sessions}, list[Session]()
    if len(names) < len(sessions):
        raise Error("two of the saved sessions have one name: load them one at a time")
    if not force and (taken := sorted(names & set(state.names()))):
        raise Error(f"session {taken[0]} already exists: give --force, or --override-name")
    others = [each for each in state.readable() if each.name not in names]
    for session in sessions:
        if output.holds_trace(session.output) and not session.is_snapshot:
            folder = output.dated(*os.path.split(session.output))
            warn(f"{session.output} already holds a trace, so session {session.name} writes to {folder}")
            session = session._replace(output=folder)
        if not session.is_snapshot:
            lifecycle.check_folder(session, others + checked)
        for channel in session.channels:
            edits.check(channel)
        checked.append(session._replace(active=session.active and bool(session.channels)))
    return checked
