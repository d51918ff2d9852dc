"""Rotate an active session by time or by size."""

from __future__ import annotations

import os
import time

from pmutrace.control import home, stored
from pmutrace.errors import Error
from pmutrace.session import rotation, state, watchers
from pmutrace.session.state import Session

_POLL_SECONDS = 0.1


def update(session: Session) -> None:
    """Stop the session's rotation process. Start a new one if the session is active and has a schedule."""
    watchers.dismiss(session.token)
    if os.path.lexists(_failure_path(session)):
        os.unlink(_failure_path(session))
    if _is_scheduled(session):
        watchers.spawn(session.token, lambda watcher: _watch(watcher, session))


def problems(session: Session) -> list[str]:
    if _is_scheduled(session) and not watchers.is_alive(session.token):
        return ["the process that rotates on schedule has died, so the present chunk has kept growing"]
    try:
        with open(_failure_path(session), encoding="utf-8") as file:
            return [f"a scheduled rotation failed: {file.read()}"]
    except FileNotFoundError:
        return []


def _is_scheduled(session: Session) -> bool:
    return session.active and bool(session.rotation.period or session.rotation.size)


def _failure_path(session: Session) -> str:
    return f"{home.private_path()}/{session.token}.failure"


def _watch(watcher: watchers.Watcher, session: Session) -> None:
    period, limit = session.rotation.period / 1e6 or float("inf"), session.rotation.size
    due = time.monotonic() + period
    watcher.report_ready()
    while watcher.is_wanted():
        time.sleep(min(max(due - time.monotonic(), 0.001), _POLL_SECONDS))
        is_due = time.monotonic() >= due
        try:
            if is_due or (limit and rotation.size(session := state.load(session.name)) >= limit):
                with state.Lock():
                    if watcher.is_wanted():
                        rotation.rotate(state.load(session.name))
        except (Error, OSError) as error:
            if watcher.is_wanted():
                stored.replace(_failure_path(session), ascii(str(error))[1:-1])
                time.sleep(1)
        if is_due:
            due = max(due + period, time.monotonic() + min(period, _POLL_SECONDS))
