"""Where other users' programs write for one of root's runs.

They may not be able to reach the session's folder, and must not be able to spoil it. So each writes to a
folder of its own uid here. Root copies out plain files only, and keeps a trace only if it reads cleanly.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Callable

from pmutrace.control import home
from pmutrace.control.settings import Run, Tally
from pmutrace.errors import Error

# A sparse file costs its owner nothing, and could fill root's disk when copied.
_MAX_HOLES = 256 << 20
_MAX_DEPTH = 3


def path(token: str) -> str:
    return f"/var/tmp/pmutrace-{token}"


def make(token: str) -> str:
    folder = path(token)
    home.make_folder(folder, 0o711)
    home.check(folder, 0, 0o066)
    home.make_folder(f"{folder}/ust", 0o1733)
    return folder


def remove(token: str) -> None:
    if os.geteuid() == 0:
        remove_tree(path(token))


def remove_tree(folder: str) -> None:
    """Remove as much of a folder as can be, following no link. shutil would triple a command's start-up."""
    try:
        for _, folders, files, parent in os.fwalk(folder, topdown=False):
            for name in folders + files:
                is_folder = stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)
                (os.rmdir if is_folder else os.unlink)(name, dir_fd=parent)
        os.rmdir(folder)
    except (OSError, RecursionError):
        pass


def collect(run: Run, output: str, finish: Callable[[Run, str], Tally], into_fresh: bool = False) -> Tally:
    """Bring each user's traces to `output`.

    `finish` gets a run whose output is root's copy of one user's files, and the folder where the traces must
    then be: that same one, or with `into_fresh` a new one.
    """
    users = f"{path(run.token)}/ust"
    if os.geteuid() != 0 or not os.path.isdir(users):
        return Tally()
    home.check(path(run.token), 0, 0o066)
    total = Tally()
    for uid in sorted(name for name in os.listdir(users) if name.isascii() and name.isdigit()):
        stage = f"{output}/.incoming"
        staged = f"{stage}/fresh" if into_fresh else stage
        try:
            os.makedirs(f"{stage}/ust", 0o700)
            _copy(f"{users}/{uid}", None, f"{stage}/ust/{uid}", int(uid), 0)
            total = total.plus(finish(run._replace(output=stage), staged))
            total = total.plus(_admit(f"{staged}/ust/{uid}", f"{output}/ust/{uid}", uid))
        except (OSError, Error, ValueError) as error:
            total = total.plus(Tally(notes=(f"left out what uid {uid} wrote: {error}",)))
        finally:
            remove_tree(stage)
    return total


def _copy(name: str, parent: int | None, target: str, uid: int, depth: int) -> None:
    try:
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return
        source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
    except FileNotFoundError:
        return  # A live writer renamed it.
    try:
        status = os.fstat(source)
        if status.st_uid != uid:
            raise Error(f"{name!r} belongs to uid {status.st_uid}")
        if stat.S_ISDIR(status.st_mode) and depth < _MAX_DEPTH:
            os.mkdir(target)
            # Metadata last: it then declares every event that the streams hold.
            for entry in sorted(os.listdir(source), key=lambda entry: "metadata" in entry):
                _copy(entry, source, f"{target}/{entry}", uid, depth + 1)
        elif stat.S_ISREG(status.st_mode):
            if status.st_size > status.st_blocks * 512 + _MAX_HOLES:
                raise Error(f"{name!r} is mostly holes")
            with open(target, "xb") as copy:
                left = status.st_size
                while left and (sent := os.sendfile(copy.fileno(), source, None, left)):
                    left -= sent
    finally:
        os.close(source)


def _admit(staged: str, target: str, uid: str) -> Tally:
    from pmutrace.ctf.reader import open_trace

    notes = []
    for folder, inner, files in list(os.walk(staged)):
        if "metadata" not in files or inner:
            continue
        name = os.path.basename(folder)
        try:
            trace = open_trace(folder)
            for _ in trace:
                pass
            if trace.damage:
                raise Error(str(trace.damage[0]))
        except Error as error:
            notes.append(f"left out {name!r} of uid {uid}: {error}")
            continue
        os.makedirs(target, exist_ok=True)
        remove_tree(f"{target}/{name}")  # from a stop that was cut short
        os.rename(folder, f"{target}/{name}")
    return Tally(notes=tuple(notes))
