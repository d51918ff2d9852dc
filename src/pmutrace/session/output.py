"""The folder that a session's traces go to."""

from __future__ import annotations

import fcntl
import os
import stat
import time

from pmutrace.errors import Error

DEFAULT_PARENT = "pmutrace-traces"
DOMAIN_FOLDERS = ("kernel", "ust")
_SEARCH_LIMIT = 2000


def absolute(folder: str) -> str:
    """The absolute path of a folder.

    A shell does not expand the tilde in ``--output=~/trace``, so this does.
    """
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
    """Raise Error if a new trace cannot be written to the folder. This does not make the folder."""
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
    """Make a folder for a new trace. If two recordings try the same folder at once, one gets an error."""
    make(folder)
    try:
        os.mkdir(f"{folder}/ust", 0o700)
    except FileExistsError:
        raise _taken(folder) from None


def mark_in_use(folder: str) -> int:
    """Lock the folder, so that `view --follow` knows that the trace is still growing.

    Returns a descriptor for `unmark`. The lock also ends when this process does.
    """
    fd = -1
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _whole_file(fcntl.F_RDLCK))
    except OSError:
        pass  # Some file systems have no locks.
    return fd


def unmark(fd: int) -> None:
    """Release the lock. Closing the descriptor is not enough, since a forked child may have a copy of it."""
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
    """A `struct flock` that covers the whole file: all but its first member are 0."""
    return lock_type.to_bytes(32, "little")


def remove_tree(folder: str) -> None:
    """Remove as much of a folder as possible, without following links.

    `shutil.rmtree` does the same, but importing shutil would slow the start of every session command.
    """
    try:
        for _, folders, files, parent in os.fwalk(folder, topdown=False):
            for name in folders + files:
                if stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode):
                    os.rmdir(name, dir_fd=parent)
                else:
                    os.unlink(name, dir_fd=parent)
        os.rmdir(folder)
    except (OSError, RecursionError):
        pass


def problems_if_removed(folder: str) -> list[str]:
    """A message if the folder of a running recording is gone, or else an empty list."""
    gone = f"{folder} was removed or moved while recording, so events are missing from it and from the counts"
    return [] if os.path.isdir(folder) else [gone]


def _taken(folder: str) -> Error:
    return Error(f"{folder} already holds a trace; choose another folder, or remove that one")


def give_to_sudo_user(folder: str) -> None:
    """Under sudo, give the traces in a folder to the user who ran it."""
    if not (owner := _sudo_user()):
        return
    for top in filter(os.path.isdir, (os.path.join(folder, name) for name in DOMAIN_FOLDERS)):
        for _, _, files, parent in os.fwalk(top, topdown=False):
            for name in files:
                # A file with a second hard link could be someone else's.
                if os.stat(name, dir_fd=parent, follow_symlinks=False).st_nlink == 1:
                    os.chown(name, *owner, dir_fd=parent, follow_symlinks=False)
            os.fchown(parent, *owner)


def set_clock(folder: str, offset: int) -> None:
    """Change the clock's offset from the epoch, in the metadata of the finished traces in a folder."""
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
