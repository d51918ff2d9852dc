"""Look after a run's folder ``OUTPUT/ust``, before its programs write there and after they have stopped."""

from __future__ import annotations

import os

from pmutrace.agent import files, spare
from pmutrace.agent.stream_files import Folder
from pmutrace.control.settings import Run

_LITTLE_ROOM = 1 << 20


def prepare(run: Run, with_spare: bool) -> None:
    """Create this user's folder.

    Root's folder is writable by all users, so that a program that has it open can give up root and continue
    to write. No other user can reach it by its path, because only root may enter the folder above it.
    """
    os.makedirs(f"{run.output}/ust", exist_ok=True)
    try:
        with Folder(f"{run.output}/ust") as domain:
            os.fchmod(domain.fd, 0o700)
            if _own_name() not in domain.names():
                os.mkdir(_own_name(), 0o700, dir_fd=domain.fd)
            with Folder(_own_name(), domain) as user:
                os.fchmod(user.fd, 0o1777 if os.geteuid() == 0 else 0o700)
                if with_spare:
                    spare.reserve(user, run)
    except OSError:
        pass  # The programs will fail in the same way, and count their losses in the ledger.


def finish(run: Run, unplaced_losses: int, wants_trace: bool) -> tuple[str, ...]:
    """Record in the trace the losses that no stream has counted. Returns notes for the user."""
    try:
        with Folder(f"{run.output}/ust/{_own_name()}") as user:
            if user.is_open_to_all:
                os.fchmod(user.fd, 0o700)
            if unplaced_losses > 0 or (wants_trace and not _has_trace(run.output)):
                spare.publish(user, run, max(unplaced_losses, 0))
            spare.discard(user, run)
            is_unused = not user.names()
        if is_unused:
            os.rmdir(f"{run.output}/ust/{_own_name()}")
    except OSError as error:
        if unplaced_losses > 0:
            return (f"{unplaced_losses} of the lost events are not counted in the trace: {error.strerror}",)
    return ()


def is_full(path: str) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    return disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LITTLE_ROOM


def _own_name() -> str:
    return str(os.geteuid())


def _has_trace(output: str) -> bool:
    for _, folders, names in os.walk(output):
        if files.METADATA in names:
            return True
        folders[:] = [name for name in folders if not name.startswith(".")]
    return False
