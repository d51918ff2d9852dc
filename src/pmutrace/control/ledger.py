"""The recorder's side of a ledger: a shared file in which a run's programs count losses and leave notes.

The recorder seals the ledger to end the run. native/core/ledger.h has the layout.
"""

from __future__ import annotations

import fcntl
import os

from pmutrace._native import tracer
from pmutrace.control.settings import Tally

SIZE = tracer.LEDGER_SIZE
SEAL = b"\1"  # The ledger's first byte, once the run has ended.


class Ledger:
    """A mapped ledger. It can still be sealed and read after its file has been removed."""

    def __init__(self, fd: int) -> None:
        try:
            self._held = tracer.hold_ledger(fd)
        finally:
            os.close(fd)

    @classmethod
    def create(cls, path: str) -> Ledger:
        """Make a new ledger.

        Its file stays locked while the object lives, in this process or in a fork of it.
        """
        folder, name = os.path.split(path)
        draft = f"{folder}/.{name}"
        with open(os.open(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600), "r+b") as file:
            os.fchmod(file.fileno(), 0o600)
            os.posix_fallocate(file.fileno(), 0, SIZE)
            fcntl.flock(file, fcntl.LOCK_EX)
            os.rename(draft, path)
            return cls(os.dup(file.fileno()))

    @classmethod
    def find(cls, path: str) -> Ledger | None:
        try:
            return cls(os.open(path, os.O_RDWR | os.O_NOFOLLOW))
        except OSError:
            return None

    def announce(self, plan_serial: int) -> None:
        """Store the newest plan's serial number.

        A program that cannot read the board then knows that it has missed a plan.
        """
        tracer.set_plan_serial(self._held, plan_serial)

    def seal(self) -> None:
        tracer.seal_ledger(self._held)

    def tally(self) -> Tally:
        return tally_of(self._held)


def is_locked(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


def tally_of(ledger: object) -> Tally:
    """The losses and notes in a ledger.

    `ledger` is a mapped ledger, or the bytes of another user's, which would not be safe to map.
    """
    lost, raw_notes, left_out = tracer.read_ledger(ledger)
    notes = [
        printable(text) + (f": {os.strerror(error % 4096)}" if error else "") for text, error in raw_notes
    ]
    if left_out:
        notes.append("the programs had more to report than there was room for")
    return Tally(0, lost, tuple(notes))


def printable(text: bytes) -> str:
    """Decode a program's text, and replace the characters that are not safe to print on a terminal."""
    return "".join(c if c.isprintable() else " " for c in text.decode(errors="replace"))
