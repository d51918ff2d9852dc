"""``pmutrace enable-rotation`` and ``disable-rotation``: set a session's schedules."""

from __future__ import annotations

import argparse

from pmutrace.cli import lttng, mi, values
from pmutrace.control.settings import Rotation
from pmutrace.errors import Error
from pmutrace.session import lifecycle, lttng_names, rotation, state

_SCHEDULES = {"period": ("periodic", "us"), "size": ("size-based", "bytes written")}


def parser() -> lttng.SessionParser:
    parser = lttng.SessionParser("enable-rotation", "pmutrace enable-rotation --timer 30s --size 100M")
    parser.add_session_option()
    add = parser.add_argument
    add("--timer", dest="period", metavar="TIME", type=values.microseconds, help="rotate this often")
    add("--size", metavar="SIZE", type=values.size, help="rotate when the chunk is this large")
    return parser


def run(args: argparse.Namespace, enabling: bool = True) -> int:
    given = {key: value for key in _SCHEDULES if (value := getattr(args, key)) is not None}
    if not given or not all(given.values()):
        raise Error("give --timer or --size, with a value above 0" if enabling else "give --timer or --size")
    with state.Lock():
        session = state.load(args.session)
        rotation.check(session)
        old = {key: getattr(session.rotation, key) for key in given}
        for key in given:
            if bool(old[key]) == enabling:
                has = "already has a" if enabling else "has no"
                raise Error(f"session {session.name} {has} {_SCHEDULES[key][0]} rotation schedule")
        new = session.rotation._replace(**(given if enabling else dict.fromkeys(given, 0)))
        state.save(session := session._replace(rotation=new))
        lifecycle.update_schedules(session, was_changed=True)
    changed = lttng_names.schedules(Rotation(**(given if enabling else old))).items()
    results = [{"rotation_schedule": {name: tree}, "success": True} for name, tree in changed]
    mi.put(rotation_schedule_results={"session_name": session.name, "rotation_schedule_result": results})
    for key, value in given.items():
        kind, unit = _SCHEDULES[key]
        what = f"Enabled {kind} rotations every {value} {unit}" if enabling else f"Disabled {kind} rotation"
        print(f"{what} on session {session.name}")
    return 0
