"""Find the trace that a command should read, from a session's name or from no name at all."""

from __future__ import annotations

import os

from pmutrace.errors import Error
from pmutrace.session import output, state

PERF_DEFAULT = "perf.data"


def trace_folder(name: str | None) -> str:
    """The path of the trace that `name` means: a session, a folder or a perf.data file.

    With no name, it is the newest among the current session's trace and those that `record` made here.
    """
    if name is not None:
        if name in state.names():
            return _of_session(state.load(name))
        if not os.path.exists(name):
            remedy = ""
            if name == PERF_DEFAULT and os.path.isdir(output.DEFAULT_PARENT):
                remedy = f"; leave it out to read the newest trace in ./{output.DEFAULT_PARENT}"
            raise Error(f"{name} is neither a folder nor a session, nor a perf.data file{remedy}")
        return name
    found = []
    if os.path.isdir(output.DEFAULT_PARENT):
        found = [entry.path for entry in os.scandir(output.DEFAULT_PARENT) if entry.is_dir()]
    if state.current_name():
        session = state.load(None)
        if not found or session.snapshots or (session.runs and not session.is_snapshot):
            found.append(_of_session(session))
    if not found and os.path.exists(PERF_DEFAULT):
        return PERF_DEFAULT
    if not found:
        raise Error(
            f"name a trace: there is no current session, and nothing in ./{output.DEFAULT_PARENT}"
            f" or ./{PERF_DEFAULT}"
        )
    return max(found, key=_last_change)


def is_older_than_perf_data(folder: str) -> bool:
    return (
        folder != PERF_DEFAULT
        and os.path.exists(PERF_DEFAULT)
        and os.stat(PERF_DEFAULT).st_mtime_ns > _last_change(folder)
    )


def _of_session(session: state.Session) -> str:
    if session.is_snapshot and not session.snapshots:
        raise Error(f"session {session.name} has no trace yet: run 'pmutrace snapshot record'")
    if not session.runs:
        raise Error(f"session {session.name} has no trace yet: run 'pmutrace start'")
    return session.snapshots[-1] if session.is_snapshot else session.output


def _last_change(folder: str) -> int:
    return os.stat(folder).st_mtime_ns if os.path.isdir(folder) else 0
