"""The recorder of the user domain, whose events the traced programs write themselves.

The recorder posts a run's plan on boards, where programs find it. Every program watches the standing boards,
which are at fixed paths. A private board belongs to one run, and only a program whose environment names it
watches it. Root has two boards of each kind: one for its own programs, and one for other users' programs,
which write to a spool.
"""

from __future__ import annotations

import os
import time

from pmutrace._native import tracer
from pmutrace.control import board, home, ledger
from pmutrace.control.ledger import Ledger
from pmutrace.control.settings import Channel, Run, Scope, Tally
from pmutrace.errors import Error
from pmutrace.session import spool
from pmutrace.session.output import remove_tree
from pmutrace.tuples import NamedTuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_UNREACHED_SUFFIX = ".strays"
_TRACER_FILES = (b"/_native/tracer.", b"/_native/preload.", b"pmutrace._native.tracer.", b"/libpmutrace")


class _Boards(NamedTuple):
    own: str
    others: str = ""  # Only root has one.


class ProgramRecorder:
    """Records one run of the user domain. Create it with `for_session`, `for_command` or `for_block`.

    The object that stops a run may not be the one that started it. Each session command creates a new one.
    The watchdog of `record` has a copy from before `start`, with no open descriptors.
    """

    def __init__(
        self,
        run: Run,
        *,
        running: Scope | None = None,
        is_private: bool = False,
        in_this_process: bool = False,
        expects_events: bool = False,
    ) -> None:
        self.warnings: list[str] = []
        self.archived = Tally()  # The events that rotation has moved out of the run's folders.
        # Gives the notes on C and C++ functions. Its argument says whether an empty run needs explaining.
        self.notes_on_functions: Callable[[bool], tuple[str, ...]] = lambda is_empty: ()
        self._run = run
        self._running = running  # Which programs join through the standing boards. None means that none do.
        self._private = _private_boards(run.token) if is_private else None
        self._standing = None if running is None else _standing_boards()
        self._in_this_process = in_this_process
        self._expects_events = expects_events
        self._ledger: Ledger | None = None
        self._counters: list[object] = []
        self._is_withdrawn = False
        self._notes: tuple[str, ...] = ()
        self._absent: dict[int, str] = {}

    @classmethod
    def for_session(cls, run: Run) -> ProgramRecorder:
        """Record the programs in the run's scope, for as long as a stored session names the run."""
        return cls(run, running=run.scope, expects_events=True)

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
        places = [*_inherited_boards(), *filter(None, self._private or ())]
        variables = {board.VARIABLE: "\n".join(places)}
        if _needs_boot(self._run):
            from pmutrace.agent import files

            boot = os.path.join(os.path.dirname(os.path.abspath(files.__file__)), "boot")
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
            variables["PMUTRACE_NOTES"] = f"{self._run.output}/{files.note_prefix(self._run.token)}"
        return variables

    def start(self) -> None:
        if self._in_this_process:
            self._start_here()
            return
        self._post()
        # When calls are recorded, session/entering.py gives a more exact reason why a process did not join.
        wants_calls = any(channel.calls for channel in self._run.channels)
        if self._expects_events and self._running and self._running.descendants and not wants_calls:
            self._absent = _not_joining(self._running.pids or ())
        if self._private:
            self._keep_counters_open()
            self._ask_unreached_to_report()

    def change(self, run: Run) -> None:
        self._run, self._running = run, run.scope
        self._post()

    def problems(self) -> list[str]:
        from pmutrace.session.plan.compiler import fingerprint

        if all(fingerprint(run) in board.posted(boards.own, run.token) for run, boards in self._postings()):
            return []
        return ["a command was cut short, so Python programs do not record by these settings"]

    def snapshot(self, output: str) -> tuple[str, ...]:
        from pmutrace.agent import collecting, rings

        left_out = rings.snapshot(self._run, output)
        ledger = self._ledger or Ledger.find(_ledger_path(self._run.token))
        notes = (*left_out, *(ledger.tally().notes if ledger else ()), *collecting.read_notes(self._run))
        if not (folder := spool.used_by(self._run.token)):
            return notes
        unchecked = f"{self._run.output}/unchecked"
        try:
            os.makedirs(f"{unchecked}/ust", 0o700, exist_ok=True)
            notes += tuple(rings.snapshot(self._run._replace(output=folder), unchecked))
            return (*notes, *collecting.read_ledgers(folder).notes, *spool.copy_traces(unchecked, output))
        finally:
            remove_tree(unchecked)

    def has_events_of(self, pid: int) -> bool:
        """Whether a process has written to the run. Ask before `stop`, which may merge the traces."""
        from pmutrace.session.program_tally import has_joined

        folders = filter(None, (self._run.output, spool.used_by(self._run.token)))
        return any(has_joined(self._run._replace(output=folder), pid) for folder in folders)

    def withdraw(self) -> None:
        """Tell the programs to stop writing. This is the quick first half of `stop`."""
        if self._is_withdrawn:
            return
        self._ledger = self._ledger or Ledger.find(_ledger_path(self._run.token))
        _end(self._run.token, self._ledger, [boards for _, boards in self._postings()])
        if self._in_this_process and self._private:
            _watch_here([place for place in _inherited_boards() if place not in self._private])
        self._is_withdrawn = True

    def stop(self) -> Tally:
        self.withdraw()
        if _is_for_snapshots(self._run):
            return Tally()
        return self._collect(explain_empty=self._expects_events and os.path.isdir(self._run.output))

    def stop_unattended(self) -> None:
        """Finish the trace for a recorder that died, at whichever step that happened."""
        self.withdraw()
        self._collect(explain_empty=False)

    def close(self) -> None:
        try:
            self.withdraw()
            _clear(self._run.token)
        finally:
            self._ledger, self._counters = None, []

    def _start_here(self) -> None:
        """Start a run that records this very process."""
        assert self._private
        try:
            serial = self._prepare()
            self._post_own(self._run, self._private, serial)
        except OSError as error:
            raise Error(
                f"cannot keep state in {self._private.own}: {error.strerror}; set PMUTRACE_HOME to a folder"
            ) from None
        try:
            self._post_for_others(self._run, self._private, serial)
        except (OSError, Error) as error:
            self._notes += (f"programs that were started as another user were not recorded: {error}",)
            self._private = _Boards(self._private.own)
        _watch_here([*_inherited_boards(), *filter(None, self._private)])

    def _postings(self) -> list[tuple[Run, _Boards]]:
        """Each pair of boards that the run is posted on, with the settings for it."""
        postings = []
        if self._private:
            postings.append((self._run, self._private))
        if self._standing and self._running is not None:
            postings.append((self._run._replace(scope=self._running), self._standing))
        return postings

    def _prepare(self) -> int:
        """Make the files that programs need before they can join.

        Returns a serial number for the next plan.
        """
        from pmutrace.agent import output

        path = _ledger_path(self._run.token)
        # For a run with no stored session, only the ledger's lock tells `sweep` that the run is alive.
        self._ledger = self._ledger or Ledger.find(path) or Ledger.create(path)
        output.prepare(self._run, with_spare=not _is_for_snapshots(self._run))
        return time.monotonic_ns()

    def _post(self) -> None:
        serial = self._prepare()
        for run, boards in self._postings():
            self._post_for_others(run, boards, serial)
            # Our own board comes last, because `problems` looks only there to see that all was posted.
            self._post_own(run, boards, serial)
        for place in filter(None, self._standing or ()):
            board.wait_until_seen(place)

    def _post_own(self, run: Run, boards: _Boards, serial: int) -> None:
        from pmutrace.session.plan.compiler import compile_run

        assert self._ledger
        plan = compile_run(
            run, serial=serial, ledger=_ledger_path(run.token), is_inherited=self._is_inherited()
        )
        home.make_folder(boards.own, 0o700)
        self._ledger.announce(serial)
        board.post(boards.own, run.token, plan)

    def _post_for_others(self, run: Run, boards: _Boards, serial: int) -> None:
        from pmutrace.session.plan.compiler import compile_run

        if boards.others:
            run = run._replace(output=spool.make(run.token))
            home.make_folder(boards.others, 0o755)
            plan = compile_run(run, serial=serial, ledger="", is_inherited=self._is_inherited())
            board.post(boards.others, run.token, plan)

    def _ask_unreached_to_report(self) -> None:
        """Ask the command's descendants to leave a note if they cannot find the private board.

        That happens when their environment was cleared. They still watch the standing board.
        """
        from pmutrace.session.plan.compiler import compile_run

        if self._is_inherited():
            run = self._run._replace(channels=())
            plan = compile_run(run, serial=0, ledger="", is_inherited=True, ancestor=os.getpid())
            board.post_quietly(home.private_path(), f"{run.token}{_UNREACHED_SUFFIX}", plan)

    def _is_inherited(self) -> bool:
        """Whether a new program can find the run only through its environment."""
        return self._private is not None and (self._running is None or self._running.pids is not None)

    def _keep_counters_open(self) -> None:
        """Open the run's counters in this process too, so that short-lived programs start and end faster.

        The kernel patches its own code when the first counter of a kind opens, and again when the last one
        closes. That is slow.
        """
        from pmutrace.session.plan import compiler, contexts

        for channel in self._run.channels:
            if recipe := compiler.counter_recipe(contexts.counters_of(channel)):
                from pmutrace._native.counters import TraceCounters

                self._counters.append(TraceCounters(recipe, True))

    def _collect(self, explain_empty: bool) -> Tally:
        from pmutrace.session import program_tally

        wants_trace = explain_empty or self._in_this_process
        tally = program_tally.collect(
            self._run, self._ledger, wants_trace=wants_trace, archived=self.archived
        )
        unsaved = program_tally.save_own_work(self._run, _ledger_path(self._run.token), tally.written)
        tally = tally.plus(Tally(notes=(*self._notes, *unsaved)))
        tally = tally.plus(Tally(notes=self.notes_on_functions(explain_empty and tally == Tally())))
        if explain_empty and tally == Tally():
            enters = bool(self._running and self._running.pids) and any(c.calls for c in self._run.channels)
            tally = Tally(notes=(program_tally.explain_nothing(self._run, _needs_boot(self._run), enters),))
        # A process may have imported pmutrace since the start.
        absent = [note for pid, note in self._absent.items() if not program_tally.has_joined(self._run, pid)]
        return Tally(notes=tuple(absent)).plus(tally)


def check(channel: Channel) -> None:
    """Raise Error if programs could not record this channel."""
    from pmutrace.session.plan import compiler

    compiler.check(channel)


def prepare() -> None:
    """Let running programs find the standing boards now, so that `start` need not wait for them."""
    for place in filter(None, _standing_boards()):
        board.prepare(place)


def sweep(stored_tokens: set[str]) -> None:
    """End the runs that neither a stored session nor a live process owns."""
    standing = _standing_boards()
    for name in os.listdir(standing.own):
        token, _, kind = name.partition(".")
        if kind not in ("run", "board", "ledger") or token in stored_tokens:
            continue
        if not ledger.is_locked(_ledger_path(token)):
            _end(token, Ledger.find(_ledger_path(token)), [standing, _private_boards(token)])
            _clear(token)


def is_alive(token: str) -> bool:
    """Whether the process that started a run still lives."""
    return ledger.is_locked(_ledger_path(token))


def is_recorded_into(folder: str) -> bool:
    """Whether a run of this user's that has not ended writes to the folder."""
    from pmutrace.session.plan.encoding import string

    standing = home.private()
    tokens = {name.partition(".")[0] for name in os.listdir(standing) if name.endswith(".ledger")}
    plans = [board.posted(standing, token) for token in tokens]
    plans += [board.posted(_own_board(t), t) for t in tokens if ledger.is_locked(_ledger_path(t))]
    return any(string(os.fsencode(folder)) in plan for plan in plans)


def _not_joining(pids: tuple[int, ...]) -> dict[int, str]:
    """A note for each of these processes that has not loaded the tracer."""
    notes = {}
    for pid in pids:
        try:
            with open(f"/proc/{pid}/maps", "rb") as file:
                maps = file.read()
        except OSError:
            continue
        if maps and not any(mark in maps for mark in _TRACER_FILES):
            notes[pid] = (
                f"process {pid} did not join, so its calls, spans and tracepoints are not recorded: "
                "it must import pmutrace, or be started by 'pmutrace record' or 'pmutrace run'"
            )
    return notes


def _standing_boards() -> _Boards:
    return _Boards(home.private(), home.public() if home.is_root() else "")


def _private_boards(token: str) -> _Boards:
    home.private()
    return _Boards(_own_board(token), f"{spool.path(token)}/board" if home.is_root() else "")


def _own_board(token: str) -> str:
    return f"{home.private_path()}/{token}.board"


def _inherited_boards() -> list[str]:
    return [place for place in os.environ.get(board.VARIABLE, "").split("\n") if place]


def _watch_here(places: list[str]) -> None:
    """Set the private boards of this process, and of those that it starts."""
    if places:
        os.environ[board.VARIABLE] = "\n".join(places)
    else:
        os.environ.pop(board.VARIABLE, None)
    tracer.refresh(os.fsencode("\n".join(places)))


def _ledger_path(token: str) -> str:
    return f"{home.private_path()}/{token}.ledger"


def _end(token: str, own_ledger: Ledger | None, postings: list[_Boards]) -> None:
    """End a run: take its plans off the boards, seal its ledgers, and tell the programs to look."""
    places = [place for boards in postings for place in boards if place]
    for place in places:
        board.withdraw(place, token)
    board.withdraw(home.private_path(), f"{token}{_UNREACHED_SUFFIX}")
    if own_ledger:
        own_ledger.seal()
    if folder := spool.used_by(token):
        from pmutrace.agent import collecting

        collecting.seal_ledgers(folder)
    for place in places:
        board.announce(place)


def _clear(token: str) -> None:
    """Remove what a run kept outside its trace."""
    remove_tree(_own_board(token))
    spool.remove(token)
    if os.path.lexists(_ledger_path(token)):
        os.unlink(_ledger_path(token))


def _is_for_snapshots(run: Run) -> bool:
    return bool(run.channels) and all(channel.overwrite for channel in run.channels)


def _needs_boot(run: Run) -> bool:
    """Whether the run records programs that do not import pmutrace, so that they must load it at start-up."""
    return any(each.calls or any(rule.kind != "tracepoint" for rule in each.rules) for each in run.channels)
