"""Store a user's sessions between commands.

Each session is one file, which is replaced atomically. So a reader needs no lock, and a command that is
killed never leaves half a file.
"""

from __future__ import annotations

import fcntl
import os

from pmutrace.control import home, stored
from pmutrace.control.settings import KERNEL, Channel, Rotation, Run, Scope, SnapshotOutput, Tracker
from pmutrace.errors import Error, did_you_mean
from pmutrace.trace.clock import Clock
from pmutrace.tuples import NamedTuple

MAX_NAME_BYTES = 128
_SUFFIX = ".session"


class Session(NamedTuple):
    name: str
    token: str  # The session's other files in the state folder are named after this.
    output: str
    clock: Clock
    is_snapshot: bool = False
    channels: tuple[Channel, ...] = ()
    kernel_scope: Scope = Scope()
    user_scope: Scope = Scope()
    active: bool = False
    kernel_run: Run | None = None
    user_run: Run | None = None
    runs: int = 0
    snapshots: tuple[str, ...] = ()
    snapshot_output: SnapshotOutput | None = SnapshotOutput()  # Its folder is `output`.
    snapshot_outputs_made: int = 1
    has_output: bool = True  # False after `create --no-output`. Such a session works as a snapshot session.
    rotation: Rotation = Rotation()
    trackers: tuple[Tracker, ...] = ()
    has_new_clock: bool = False  # `regenerate metadata` has measured `clock` again since a run began.

    def channels_of(self, domain: str) -> tuple[Channel, ...]:
        return tuple(channel for channel in self.channels if channel.domain == domain)

    def channel(self, domain: str, name: str) -> Channel | None:
        return next((channel for channel in self.channels_of(domain) if channel.name == name), None)

    def with_channel(self, new: Channel) -> Session:
        by_key = {(channel.domain, channel.name): channel for channel in (*self.channels, new)}
        return self._replace(channels=tuple(by_key.values()))

    def scope(self, domain: str) -> Scope:
        return self.kernel_scope if domain == KERNEL else self.user_scope


class UnknownSession(Error):
    pass


class Lock:
    """Held while a command changes state. The kernel frees it when the command dies, so it is never stale."""

    def __enter__(self) -> None:
        self._fd = os.open(f"{home.private()}/lock", os.O_RDWR | os.O_CREAT, 0o600)
        # Unlike a flock, a lockf lock is not inherited by the recorder that `start` forks.
        fcntl.lockf(self._fd, fcntl.LOCK_EX)

    def __exit__(self, *exception: object) -> None:
        os.close(self._fd)


def check_name(name: str, what: str) -> None:
    if not name or not name.isprintable() or "/" in name or name.startswith("."):
        raise Error(f"{name!r} cannot name a {what}: use printable text with no '/' and no leading '.'")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise Error(f"a {what}'s name can have up to {MAX_NAME_BYTES} bytes")


def names() -> list[str]:
    if not os.path.lexists(home.private_path()):
        return []
    files = os.listdir(home.private())
    return sorted(file.removesuffix(_SUFFIX) for file in files if file.endswith(_SUFFIX) and file[0] != ".")


def current_name() -> str | None:
    known = names()
    if not known:
        return None
    try:
        with open(f"{home.private()}/current", encoding="utf-8") as file:
            name = file.read()
    except FileNotFoundError:
        return None
    return name if name in known else None


def set_current(name: str) -> None:
    stored.replace(f"{home.private()}/current", name)


def chosen_name(name: str | None) -> str:
    """The name of a session that exists: the given one, or else the current one."""
    if name is None:
        if current := current_name():
            return current
        raise Error("there is no current session: run 'pmutrace create', or 'pmutrace set-session NAME'")
    if name.strip() not in (known := names()):
        hint = did_you_mean(name, known) or "'pmutrace status --all' lists them"
        raise UnknownSession(f"unknown session {name!r}: {hint}")
    return name.strip()


def load(name: str | None) -> Session:
    session: Session = stored.load(_path(chosen_name(name)), Session)
    return session


def readable() -> list[Session]:
    """All sessions, except those whose files are damaged."""
    sessions = []
    for name in names():
        try:
            sessions.append(load(name))
        except (Error, FileNotFoundError):
            continue
    return sessions


def save(session: Session) -> None:
    stored.save(_path(session.name), session)


def forget(name: str) -> None:
    if current_name() == name:
        os.unlink(f"{home.private()}/current")
    os.unlink(_path(name))


def _path(name: str) -> str:
    return f"{home.private()}/{name}{_SUFFIX}"
