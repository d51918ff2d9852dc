"""``pmutrace snapshot``: save a snapshot session's buffers, or choose where they are saved."""

from __future__ import annotations

import argparse
import os

from pmutrace.cli import lttng, mi, values, warn
from pmutrace.control.settings import SnapshotOutput, failures_in
from pmutrace.errors import EXIT_PARTIAL, Error, UsageError
from pmutrace.session import lifecycle, state
from pmutrace.session.state import Session


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser(
        "snapshot",
        "pmutrace snapshot record --name slow-request\n"
        "pmutrace snapshot del-output 1 && pmutrace snapshot add-output --max-size 8M /var/snapshots",
    )
    add = parser.add_argument
    parser.add_actions(*_ACTIONS)
    add(
        "place", metavar="FOLDER|ID|NAME", nargs="?", help="a folder; for del-output, the output's id or name"
    )
    parser.add_session_option()
    add("-n", "--name", help="the start of the name of the snapshot's folder")
    add(
        "-m",
        "--max-size",
        metavar="SIZE",
        type=values.size,
        default=0,
        help="keep only this many of the newest bytes",
    )
    parser.refuse(lttng.NO_NETWORK, "-C", "--ctrl-url", "-D", "--data-url")
    return parser


def run(args: argparse.Namespace) -> int:
    if args.action not in _ACTIONS:
        raise UsageError(f"unknown action {args.action!r}: choose one of {', '.join(_ACTIONS)}")
    if args.name is not None:
        state.check_name(args.name, "snapshot")
    _put(args, {})
    with state.Lock():
        session = state.load(args.session)
        if not session.is_snapshot and args.action != "record":
            raise Error(f"session {session.name} is not a snapshot session: create one with --snapshot")
        return _ACTIONS[args.action](session, args)


def _put(args: argparse.Namespace, output: object) -> None:
    mi.put(snapshot_action={"name": args.action, "output": output})


def _record(session: Session, args: argparse.Namespace) -> int:
    parent = lttng.local_folder(args.place) if args.place else ""
    folder, warnings = lifecycle.snapshot(session, args.name or "", parent, args.max_size)
    for warning in warnings:
        warn(warning)
    traces = [set(files) for _, _, files in os.walk(folder) if "metadata" in files]
    if not traces:
        warn("the snapshot is empty: no enabled event was hit since the last 'start'")
    elif not any(name[0] != "." for names in traces for name in names - {"metadata"}):
        warn("the snapshot is empty: its size limit is less than one packet")
    _put(args, {"snapshot": {"ctrl_url": parent or None}})
    print(f"Snapshot of session {session.name} written to {folder}")
    return EXIT_PARTIAL if failures_in(warnings) else 0


def _add(session: Session, args: argparse.Namespace) -> int:
    if not args.place:
        raise Error("name the output's folder")
    if old := session.snapshot_output:
        raise Error(f"a session has one output: run 'pmutrace snapshot del-output {old.id}' first")
    number = session.snapshot_outputs_made + 1
    new = SnapshotOutput(number, args.name or f"snapshot-{number}", args.max_size)
    folder = lttng.local_folder(args.place)
    state.save(session._replace(output=folder, snapshot_output=new, snapshot_outputs_made=number))
    about = {"id": number, "name": new.name, "ctrl_url": folder, "session_name": session.name}
    _put(args, {"snapshot": about | {"max_size": new.max_size}})
    print(f"Snapshot output successfully added for session {session.name}\n  {_line(new, folder)}")
    return 0


def _delete(session: Session, args: argparse.Namespace) -> int:
    old, wanted = session.snapshot_output, (args.place or "").strip()
    if not old or wanted not in (str(old.id), old.name):
        raise Error(f"session {session.name} has no output {wanted!r}: see 'pmutrace snapshot list-output'")
    state.save(session._replace(snapshot_output=None))
    key = "name" if wanted == old.name else "id"
    _put(args, {"snapshot": {key: wanted, "session_name": session.name}})
    label = f"id {wanted}" if key == "id" else wanted
    print(f"Snapshot output {label} successfully deleted for session {session.name}")
    return 0


def _list(session: Session, args: argparse.Namespace) -> int:
    found, tree = session.snapshot_output, None
    if found:
        places = {"ctrl_url": session.output, "data_url": ""}
        tree = {"id": found.id, "name": found.name, **places, "max_size": found.max_size}
    _put(args, {"session": {"name": session.name, "snapshots": {"snapshot": tree}}})
    print(f"Snapshot output list for session {session.name}")
    print(f"    {_line(found, session.output) if found else 'None'}")
    return 0


def _line(output: SnapshotOutput, folder: str) -> str:
    limit = f" (max size: {output.max_size} bytes)" if output.max_size else ""
    return f"[{output.id}] {output.name}: {folder}{limit}"


_ACTIONS = {"add-output": _add, "del-output": _delete, "list-output": _list, "record": _record}
