"""A user-domain run, from inviting Python programs to collecting what they wrote."""

from __future__ import annotations

import fcntl
import os

from pmutrace.control import board, home
from pmutrace.control.settings import Run, Tally
from pmutrace.session import spool
from pmutrace.tuples import NamedTuple


class Boards(NamedTuple):
    own: str
    others: str = ""  # Only root has one.


def standing_boards() -> Boards:
    """The boards that every Python program watches."""
    return Boards(home.private(), home.public() if os.geteuid() == 0 else "")


def command_boards(token: str) -> Boards:
    """Boards for one run, which only programs that are told of them watch."""
    return Boards(_own_board(token), f"{spool.path(token)}/board" if os.geteuid() == 0 else "")


def invite(run: Run, boards: Boards) -> None:
    """Post a run, or its new settings."""
    os.makedirs(f"{run.output}/ust", exist_ok=True)
    if boards.others:
        folder = spool.make(run.token)
        home.make_folder(boards.others, 0o755)
        board.post(boards.others, run._replace(output=folder))
    board.post(boards.own, run)  # Last, since `status` takes this one as the sign that all is posted.


def wait_until_seen(boards: Boards) -> None:
    for place in filter(None, boards):
        board.wait_until_seen(place)


def dismiss(token: str, boards: Boards) -> None:
    for place in filter(None, boards):
        board.withdraw(place, token)


def hold(token: str) -> None:
    """Mark a run that has no stored session as alive, until this process ends or clears it."""
    home.make_folder(_own_board(token), 0o700)
    fcntl.flock(os.open(_own_board(token), os.O_RDONLY), fcntl.LOCK_EX)


def is_held(token: str) -> bool:
    try:
        folder = os.open(_own_board(token), os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(folder, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(folder)
    return False


def _own_board(token: str) -> str:
    return f"{home.private()}/{token}.board"


def collect(run: Run, expected: bool = True) -> Tally:
    """Finish the traces of a dismissed run. If events were `expected`, say why there are none."""
    from pmutrace.agent import runs

    others = Tally()
    if folder := spool.used_by(run.token):
        others = runs.collect(run._replace(output=folder))
        others = others.plus(Tally(notes=spool.bring(folder, run.output)))
    return (runs.finish if expected and others == Tally() else runs.collect)(run).plus(others)


def snapshot(run: Run, output: str) -> tuple[str, ...]:
    """Write the newest events under `output`. Returns what the user must be told."""
    from pmutrace.agent import runs

    runs.snapshot(run, output)
    if not (folder := spool.used_by(run.token)):
        return ()
    unchecked = f"{run.output}/unchecked"
    try:
        os.makedirs(f"{unchecked}/ust", exist_ok=True)
        runs.snapshot(run._replace(output=folder), unchecked)
        return spool.bring(unchecked, output)
    finally:
        spool.remove_tree(unchecked)


def clear(token: str) -> None:
    """Remove what a run kept outside its trace."""
    spool.remove_tree(_own_board(token))
    spool.remove(token)
