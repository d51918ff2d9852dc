"""The folder where other users' programs write their traces for one of root's runs.

Those programs may have no access to the session's folder, and they must not be able to damage it. So each
writes to a folder of its own uid in the spool. Root copies only regular files from there, and keeps a trace
only if it can be read without errors.
"""

from __future__ import annotations

import os
import stat

from pmutrace.control import home
from pmutrace.errors import Error
from pmutrace.session.output import remove_tree
from pmutrace.trace import private

# A sparse file costs its owner no space, but a copy of it could fill root's disk.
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


def used_by(token: str) -> str | None:
    """The path of a run's spool, or None if no other user has written there."""
    folder = path(token)
    if not home.is_root() or not os.path.isdir(f"{folder}/ust") or not os.listdir(f"{folder}/ust"):
        return None
    home.check(folder, 0, 0o066)
    return folder


def copy_traces(folder: str, output: str) -> tuple[str, ...]:
    """Copy the readable traces from ``folder/ust`` to ``output/ust``.

    Returns a note for each that is left out.
    """
    notes = []
    stage = f"{output}/.incoming"
    for uid in sorted(name for name in os.listdir(f"{folder}/ust") if name.isascii() and name.isdigit()):
        try:
            remove_tree(stage)
            _copy(f"{folder}/ust/{uid}", None, stage, int(uid), 0)
            notes += _move_readable(stage, f"{output}/ust/{uid}", uid)
        except (OSError, Error) as error:
            notes.append(f"left out what uid {uid} wrote: {error}")
    remove_tree(stage)
    return tuple(notes)


def _copy(name: str, parent: int | None, target: str, uid: int, depth: int) -> None:
    """Copy a file or a folder that belongs to `uid`, without following links."""
    try:
        status = os.stat(name, dir_fd=parent, follow_symlinks=False)
        if not (stat.S_ISDIR(status.st_mode) or stat.S_ISREG(status.st_mode)):
            return
        source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=parent)
    except FileNotFoundError:
        return  # A program that is still writing has renamed it.
    try:
        status = os.fstat(source)
        # Root's own files are expected here, since root merges streams. But a file with a second hard link
        # could be any file of root's.
        if status.st_uid != uid and (
            status.st_uid != 0 or (stat.S_ISREG(status.st_mode) and status.st_nlink > 1)
        ):
            raise Error(f"{name!r} belongs to uid {status.st_uid}")
        if stat.S_ISDIR(status.st_mode) and depth < _MAX_DEPTH:
            os.mkdir(target, 0o700)
            # Copy the metadata last, so that it declares every event in the copied streams.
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


def _move_readable(staged: str, target: str, uid: str) -> list[str]:
    """Move each trace in `staged` that reads without errors to `target`.

    Returns a note for each other one.
    """
    from collections import deque

    from pmutrace.trace.reader import Reader

    notes = []
    for folder, inner, files in list(os.walk(staged)):
        if "metadata" not in files or inner:
            continue
        name = os.path.basename(folder)
        try:
            # `Trace` would report damage as a Python warning. Under `recording()`, that would go through the
            # traced program's warning filters, so use the plain reader.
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
        remove_tree(f"{target}/{name}")  # An interrupted `stop` may have left it.
        os.rename(folder, f"{target}/{name}")
    return notes
