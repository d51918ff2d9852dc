"""The state folder, where a user's sessions and boards are kept safe from other users."""

from __future__ import annotations

import os
import stat

from pmutrace.errors import Error

_ROOTS_HOME = "/run/pmutrace"


def chosen() -> str:
    """PMUTRACE_HOME, or "" if it is not set."""
    home = os.environ.get("PMUTRACE_HOME")
    return os.path.abspath(home) if home else ""


def is_root() -> bool:
    """Whether this user is the machine's real root. After `unshare -Ur`, an ordinary user also has uid 0."""
    return _user() == 0


def _user() -> int:
    """The uid that state is kept under. native/core/board.c has the same rule."""
    uid = os.geteuid()
    try:
        if uid == 0 and os.stat(os.path.dirname(_ROOTS_HOME)).st_uid != 0:
            with open("/proc/self/uid_map") as file:
                inner, outer, *_ = map(int, file.read().split())
            return outer if inner == 0 else uid
    except OSError:
        pass
    return uid


def private_path() -> str:
    # $HOME would not do, because containers share it and sudo may keep it. $XDG_RUNTIME_DIR would not do,
    # because services lack it.
    uid = _user()
    return f"{chosen() or _ROOTS_HOME}/{uid}" if chosen() or uid == 0 else f"/tmp/pmutrace-{uid}"


def public_path() -> str:
    """The board where root's sessions post their plans for other users' programs."""
    return f"{chosen() or _ROOTS_HOME}/public"


def private() -> str:
    """This user's state folder, made if need be."""
    path = private_path()
    try:
        make_folder(os.path.dirname(path), 0o711 if is_root() else 0o700)
        make_folder(path, 0o700)
    except OSError as error:
        raise Error(f"cannot keep state in {path}: {error.strerror}; set PMUTRACE_HOME to a folder") from None
    check(path, os.geteuid(), 0o077)
    return path


def public() -> str:
    private()
    make_folder(public_path(), 0o755)
    check(public_path(), 0, 0o022)
    return public_path()


def make_folder(path: str, mode: int) -> None:
    """Make a folder with exactly this mode, whatever the umask. One that exists is left as it is."""
    try:
        os.makedirs(path, mode)
    except FileExistsError:
        return
    os.chmod(path, mode)


def check(path: str, owner: int, forbidden_mode: int) -> None:
    """Raise Error unless only `owner` can write to the folder.

    For root, also check the folders above it. A user who can write to one of those could replace the folder.
    """
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != owner:
        raise _unsafe(path, f"is not a folder that belongs to uid {owner}")
    if status.st_mode & forbidden_mode:
        raise _unsafe(path, f"is open to other users (mode {stat.S_IMODE(status.st_mode):o})")
    if not is_root():
        return
    for above in {path, os.path.realpath(path)}:
        while (above := os.path.dirname(above)) != "/":
            status = os.lstat(above)
            if status.st_uid != 0:
                raise _unsafe(above, f"belongs to uid {status.st_uid}")
            if status.st_mode & 0o022 and not (status.st_mode & stat.S_ISVTX or stat.S_ISLNK(status.st_mode)):
                raise _unsafe(above, "can be written by other users")


def _unsafe(path: str, cause: str) -> Error:
    return Error(f"{path} {cause}, so it cannot hold state; set PMUTRACE_HOME to a folder of your own")
