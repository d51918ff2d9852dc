"""A folder that is locked for as long as its maker, or a fork of it, lives."""

from __future__ import annotations

import fcntl
import os

from pmutrace.control import home


class FolderLock:
    def __init__(self, path: str) -> None:
        """Make the folder. It gets its name only once it is locked, so nobody ever sees it unlocked."""
        self.path = path
        parent, name = os.path.split(path)
        draft = f"{parent}/.{name}"
        home.make_folder(draft, 0o700)
        self._fd = os.open(draft, os.O_RDONLY)
        try:
            self._status = os.fstat(self._fd)
            fcntl.flock(self._fd, fcntl.LOCK_EX)
            os.rename(draft, path)
        except BaseException:
            os.close(self._fd)
            raise

    def release(self) -> None:
        # A recorded program may have closed the descriptor, and opened a file of its own under its number.
        try:
            if os.path.samestat(os.fstat(self._fd), self._status):
                os.close(self._fd)
        except OSError:
            pass


def is_locked(path: str) -> bool:
    try:
        folder = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(folder)
    return False
