"""The recorder of the user domain, whose events the traced programs write themselves.

A run is posted on boards, where programs find it. Every program watches the standing boards. Only a program
whose environment names them watches a run's private boards. Root has two of each kind: one for its own
programs, and one for those of other users, which write to a spool.
"""

from __future__ import annotations

import os

from pmutrace.control import board, home
from pmutrace.control.settings import Channel, Run, Scope, Tally
from pmutrace.errors import Error
from pmutrace.session import spool
from pmutrace.session.folder_lock import FolderLock, is_locked
from pmutrace.tuples import NamedTuple

_ENDED_EARLY = "the recording's state was removed while it ran, so later events may be missing and uncounted"


class _Boards(NamedTuple):
    own: str
    others: str = ""  # Only root has one.


class ProgramRecorder:
    """Make one with `for_session`, `for_command` or `for_block`.

    The object that stops a run need not be the one that started it: a session's next command makes a new
    one, and the watchdog of `record` has a copy from before `start`, with no open descriptors.
    """

    def __init__(
        self,
        run: Run,
        *,
        running: Scope | None = None,
        is_private: bool = False,
        is_stored: bool = False,
        in_this_process: bool = False,
        expects_events: bool = False,
    ) -> None:
        self.warnings: list[str] = []
        self._run = run
        self._running = running  # Which of the programs that watch the standing boards join, if any do.
        self._private = _private_boards(run.token) if is_private else None
        self._standing = None if running is None else _standing_boards()
        self._is_stored = is_stored
        self._in_this_process = in_this_process
        self._expects_events = expects_events
        self._lock: FolderLock | None = None
        self._is_withdrawn = False
        self._notes: tuple[str, ...] = ()

    @classmethod
    def for_session(cls, run: Run) -> ProgramRecorder:
        """Record the programs in the run's scope, for as long as a stored session names the run."""
        return cls(run, running=run.scope, is_stored=True, expects_events=True)

    @classmethod
    def for_command(
        cls, run: Run, *, has_command: bool, running: Scope | None, expects_events: bool
    ) -> ProgramRecorder:
        """Record a command that is given `environment()`, and the programs in `running`."""
        return cls(run, running=running, is_private=has_command, expects_events=expects_events)

    @classmethod
    def for_block(cls, run: Run) -> ProgramRecorder:
        """Record this process, and those that it starts."""
        return cls(run, is_private=True, in_this_process=True)

    def environment(self) -> dict[str, str]:
        """The variables that make a command's programs join the run."""
        from pmutrace.agent import runs

        places = [*_inherited_boards(), *filter(None, self._private or ())]
        return {**runs.environment(self._run), board.VARIABLE: "\n".join(places)}

    def start(self) -> None:
        if self._in_this_process:
            self._start_here()
        else:
            self._lock_if_not_stored()
            self._post()

    def change(self, run: Run) -> None:
        self._run, self._running = run, run.scope
        self._post()

    def troubles(self) -> list[str]:
        if all(board.has(boards.own, run) for run, boards in self._postings()):
            return []
        return ["a command was cut short, so Python programs do not record by these settings"]

    def snapshot(self, output: str) -> tuple[str, ...]:
        from pmutrace.agent import runs

        runs.snapshot(self._run, output)
        if not (folder := spool.used_by(self._run.token)):
            return ()
        unchecked = f"{self._run.output}/unchecked"
        try:
            os.makedirs(f"{unchecked}/ust", exist_ok=True)
            runs.snapshot(self._run._replace(output=folder), unchecked)
            return spool.bring(unchecked, output)
        finally:
            spool.remove_tree(unchecked)

    def withdraw(self) -> None:
        """Tell the programs to stop writing. This is the quick first half of `stop`."""
        if self._is_withdrawn:
            return
        if self._lock and not os.path.isdir(self._lock.path):
            self._notes += (_ENDED_EARLY,)
        for _, boards in self._postings():
            _withdraw(self._run.token, boards)
        if self._in_this_process and self._private:
            _watch_here([place for place in _inherited_boards() if place not in self._private])
        self._is_withdrawn = True

    def stop(self) -> Tally:
        self.withdraw()
        if self._run.channels and all(channel.overwrite for channel in self._run.channels):
            return Tally()  # Only snapshots reach the disk.
        return self._collect(explain_empty=self._expects_events and os.path.isdir(self._run.output))

    def stop_unattended(self) -> None:
        """Finish what was written, in place of a process that died at an unknown step."""
        self.withdraw()
        self._collect(explain_empty=False)

    def close(self) -> None:
        try:
            self.withdraw()
            _clear(self._run.token)
        finally:
            if self._lock:
                self._lock.release()
                self._lock = None

    def _lock_if_not_stored(self) -> None:
        """The lock is all that tells `sweep` that such a run is alive."""
        if not self._is_stored:
            self._lock = FolderLock(_own_board(self._run.token))

    def _start_here(self) -> None:
        assert self._private
        try:
            self._lock_if_not_stored()
            board.post(self._private.own, self._run)
        except OSError as error:
            raise Error(
                f"cannot keep state in {self._private.own}: {error.strerror}; set PMUTRACE_HOME to a folder"
            ) from None
        try:
            _post_for_others(self._run, self._private)
        except (OSError, Error) as error:
            self._notes += (f"programs that were started as another user were not recorded: {error}",)
            self._private = _Boards(self._private.own)
        _watch_here([*_inherited_boards(), *filter(None, self._private)])

    def _postings(self) -> list[tuple[Run, _Boards]]:
        postings = []
        if self._private:
            postings.append((self._run, self._private))
        if self._standing and self._running is not None:
            postings.append((self._run._replace(scope=self._running), self._standing))
        return postings

    def _post(self) -> None:
        for run, boards in self._postings():
            os.makedirs(f"{run.output}/ust", exist_ok=True)
            _post_for_others(run, boards)
            board.post(boards.own, run)  # Last, since `troubles` takes it as the sign that all is posted.
        for place in filter(None, self._standing or ()):
            board.wait_until_seen(place)

    def _collect(self, explain_empty: bool) -> Tally:
        from pmutrace.agent import runs

        run, others = self._run, Tally()
        if folder := spool.used_by(run.token):
            others = runs.collect(run._replace(output=folder))
            others = others.plus(Tally(notes=spool.bring(folder, run.output)))
        own = runs.finish(run) if explain_empty and others == Tally() else runs.collect(run)
        tally = own.plus(others).plus(Tally(notes=self._notes))
        if self._in_this_process and not tally.written:
            runs.leave_empty_trace(run)
        return tally


def check(channel: Channel) -> None:
    """Raise Error for what no program could record."""
    from pmutrace.agent import runs

    runs.check(channel)


def prepare() -> None:
    """Let running programs find the standing boards now, so that `start` need not wait for them."""
    for place in filter(None, _standing_boards()):
        board.prepare(place)


def sweep(stored_tokens: set[str]) -> None:
    """End the runs that neither a stored session nor a live process owns."""
    standing = _standing_boards()
    for name in os.listdir(standing.own):
        token, _, kind = name.partition(".")
        if kind in ("run", "board") and token not in stored_tokens and not is_locked(_own_board(token)):
            _withdraw(token, standing)
            _clear(token)


def _standing_boards() -> _Boards:
    return _Boards(home.private(), home.public() if os.geteuid() == 0 else "")


def _private_boards(token: str) -> _Boards:
    home.private()
    return _Boards(_own_board(token), f"{spool.path(token)}/board" if os.geteuid() == 0 else "")


def _own_board(token: str) -> str:
    return f"{home.private_path()}/{token}.board"


def _inherited_boards() -> list[str]:
    return [place for place in os.environ.get(board.VARIABLE, "").split("\n") if place]


def _watch_here(places: list[str]) -> None:
    """Set the private boards of this process, and of those that it starts."""
    from pmutrace._native import writer
    from pmutrace.agent import runtime  # noqa: F401  Importing it attaches the writer.

    if places:
        os.environ[board.VARIABLE] = "\n".join(places)
    else:
        os.environ.pop(board.VARIABLE, None)
    writer.refresh()


def _post_for_others(run: Run, boards: _Boards) -> None:
    if boards.others:
        folder = spool.make(run.token)
        home.make_folder(boards.others, 0o755)
        board.post(boards.others, run._replace(output=folder))


def _withdraw(token: str, boards: _Boards) -> None:
    for place in filter(None, boards):
        board.withdraw(place, token)


def _clear(token: str) -> None:
    """Remove what a run kept outside its trace."""
    spool.remove_tree(_own_board(token))
    spool.remove(token)
