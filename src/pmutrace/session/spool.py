"""Where other users' programs write for one of root's runs.

They may not be able to reach the session's folder, and must not be able to spoil it. So each writes to a
folder of its own uid here. Root copies out plain files only, and keeps a trace only if it reads cleanly.
"""

from __future__ import annotations

import os
import stat

from pmutrace.control import home
from pmutrace.errors import Error
from pmutrace.trace import private

# A sparse file costs its owner nothing, and could fill root's disk when copied.
_MAX_HOLES = 256 << 20
_MAX_DEPTH = 2


def path(token: str) -> str:
    return f"/var/tmp/pmutrace-{token}"


def make(token: str) -> str:
    folder = path(token)
    home.make_folder(folder, 0o711)
    home.check(folder, 0, 0o066)
    home.make_folder(f"{folder}/ust", 0o1733)
    return folder


def remove(token: str) -> None:
    if home.is_root():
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


def used_by(token: str) -> str | None:
    """A run's spool, if another user has written there."""
    folder = path(token)
    if not home.is_root() or not os.path.isdir(f"{folder}/ust") or not os.listdir(f"{folder}/ust"):
        return None
    home.check(folder, 0, 0o066)
    return folder


def bring(folder: str, output: str) -> tuple[str, ...]:
    """Copy the sound traces under ``folder/ust`` to ``output/ust``. Returns a note for each that is not."""
    notes = []
    stage = f"{output}/.incoming"
    for uid in sorted(name for name in os.listdir(f"{folder}/ust") if name.isascii() and name.isdigit()):
        try:
            remove_tree(stage)
            _copy(f"{folder}/ust/{uid}", None, stage, int(uid), 0)
            notes += _admit(stage, f"{output}/ust/{uid}", uid)
        except (OSError, Error) as error:
            notes.append(f"left out what uid {uid} wrote: {error}")
    remove_tree(stage)
    return tuple(notes)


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
        # Root makes files here when it merges streams. A second link could be to any file of root's.
        if status.st_uid != uid and (
            status.st_uid != 0 or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1)
        ):
            raise Error(f"{name!r} belongs to uid {status.st_uid}")
        if stat.S_ISDIR(status.st_mode) and depth < _MAX_DEPTH:
            os.mkdir(target, 0o700)
            # Metadata last: it then declares every event that the streams hold.
            for entry in sorted(os.listdir(source), key=lambda entry: "metadata" in entry):
                _copy(entry, source, f"{target}/{entry}", uid, depth + 1)
        elif stat.S_ISREG(status.st_mode):
            if status.st_size > status.st_blocks * 512 + _MAX_HOLES:
                raise Error(f"{name!r} is mostly holes")
            with open(target, "xb", opener=private.opener) as copy:
                left = status.st_size
                while left and (sent := os.sendfile(copy.fileno(), source, None, left)):
                    left -= sent
    finally:
        os.close(source)


def _admit(staged: str, target: str, uid: str) -> list[str]:
    from collections import deque

    from pmutrace.trace.reader import Reader

    notes = []
    for folder, inner, files in list(os.walk(staged)):
        if "metadata" not in files or inner:
            continue
        name = os.path.basename(folder)
        try:
            # A Trace would warn of damage, and under `recording()` the filters of warnings are the program's.
            reader = Reader(folder)
            cursor = reader.cursor(reader.select(), None, None)
            try:
                deque(cursor, maxlen=0)
            finally:
                reader.finish(cursor)
            if reader.damage:
                raise Error(str(reader.damage[0]))
        except Error as error:
            notes.append(f"left out {name!r} of uid {uid}: {error}")
            continue
        private.make_folder(target, exist_ok=True)
        remove_tree(f"{target}/{name}")  # from a stop that was cut short
        os.rename(folder, f"{target}/{name}")
    return notes
