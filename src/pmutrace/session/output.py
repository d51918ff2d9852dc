"""The folder that a session's traces go to."""

from __future__ import annotations

import fcntl
import os
import time

from pmutrace.errors import Error

DEFAULT_PARENT = "pmutrace-traces"
DOMAIN_FOLDERS = ("kernel", "ust")
_SEARCH_LIMIT = 2000


def absolute(folder: str) -> str:
    """A shell leaves the tilde of ``--output=~/trace`` as it is."""
    return os.path.abspath(os.path.expanduser(folder))


def dated(parent: str, name: str, suffix: str = "") -> str:
    """A path under `parent` that does not exist yet."""
    stem = path = os.path.join(parent, f"{name}-{time.strftime('%Y%m%d-%H%M%S')}{suffix}")
    number = 1
    while os.path.lexists(path):
        number += 1
        path = f"{stem}-{number}"
    return path


def check(folder: str) -> None:
    """Refuse a folder that cannot take a new trace, without making it."""
    nearest = folder
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise Error(f"cannot write a trace to {folder}: {nearest} is not a folder")
    if not os.access(nearest, os.W_OK | os.X_OK, effective_ids=True):
        raise Error(f"cannot write a trace to {folder}: {nearest} is not writable; choose another folder")
    if holds_trace(folder):
        raise _taken(folder)


def holds_trace(folder: str) -> bool:
    return any(
        "metadata" in files or (path == folder and bool(set(folders) & set(DOMAIN_FOLDERS)))
        for _, (path, folders, files) in zip(range(_SEARCH_LIMIT), os.walk(folder), strict=False)
    )


def make(folder: str) -> None:
    """Make a private folder, and its parents. Under sudo, each new one belongs to the user who ran sudo."""
    missing = []
    nearest = folder
    while not os.path.lexists(nearest):
        missing.append(nearest)
        nearest = os.path.dirname(nearest)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot write a trace to {folder}: {error.strerror}; choose another folder") from None
    if owner := _sudo_user():
        for path in missing:
            os.chown(path, *owner, follow_symlinks=False)


def claim(folder: str) -> None:
    """Make a folder for a new trace. Of two recordings that race for it, one is refused."""
    make(folder)
    try:
        os.mkdir(f"{folder}/ust", 0o700)
    except FileExistsError:
        raise _taken(folder) from None


def mark_in_use(folder: str) -> int:
    """Tell followers that the trace grows, until `unmark` gets the result or this process ends."""
    fd = -1
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _whole_file(fcntl.F_RDLCK))
    except OSError:
        pass  # Some file systems have no locks.
    return fd


def unmark(fd: int) -> None:
    """A fork may have a copy of the descriptor, so closing it is not enough."""
    if fd < 0:
        return
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _whole_file(fcntl.F_UNLCK))
    except OSError:
        pass
    os.close(fd)


def is_in_use(folder: str) -> bool:
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        return fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _whole_file(fcntl.F_WRLCK))[0] != fcntl.F_UNLCK
    finally:
        os.close(fd)


def _whole_file(lock_type: int) -> bytes:
    """A `struct flock`."""
    return lock_type.to_bytes(32, "little")


def removal(folder: str) -> list[str]:
    """What to say if a folder that is being recorded to is gone."""
    gone = f"{folder} was removed or moved while recording, so events are missing from it and from the counts"
    return [] if os.path.isdir(folder) else [gone]


def _taken(folder: str) -> Error:
    return Error(f"{folder} already holds a trace; choose another folder, or remove that one")


def hand_over(folder: str) -> None:
    """Under sudo, give the traces in a folder to the user who ran it."""
    if not (owner := _sudo_user()):
        return
    for top in filter(os.path.isdir, (os.path.join(folder, name) for name in DOMAIN_FOLDERS)):
        for _, _, files, parent in os.fwalk(top, topdown=False):
            for name in files:
                # A second link could be to a file that is none of ours.
                if os.stat(name, dir_fd=parent, follow_symlinks=False).st_nlink == 1:
                    os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
            os.fchown(parent, *owner)


def set_clock(folder: str, offset: int) -> None:
    """Give the finished traces in a folder another offset from the epoch."""
    import re

    from pmutrace.agent.stream_files import MAX_METADATA, Folder

    terms = b"\toffset_s = %d;\n\toffset = %d;" % divmod(offset, 10**9)
    for name in DOMAIN_FOLDERS:
        for path, _, files in os.walk(f"{folder}/{name}"):
            if "metadata" in files:
                with Folder(path) as trace:
                    text = trace.read("metadata", MAX_METADATA)
                    trace.replace(
                        "metadata", re.sub(rb"\toffset_s = -?\d+;\n\toffset = \d+;", terms, text, count=1)
                    )


def _sudo_user() -> tuple[int, int] | None:
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() != 0 or not uid.isdigit():
        return None
    return int(uid), int(gid) if gid.isdigit() else -1
